//! The C header against the Rust runtime.

use mixtrain_data::DataSet;
use mixtrain_runtime::Predictor;
use mixtrain_runtime::file::Precision;
use mixtrain_runtime::header::instruction_bytes;
use mixtrain_runtime::spec::{Adapt, Mixers, Spec};
use mixtrain_testkit::draw::{self, ONLINE_SEEDS, SEEDS, WIDE_SEEDS};
use mixtrain_testkit::fixture::Fixture;

use crate::runtime::{EARLIER, Row, SKIPPED, predict, rows};
use crate::site::{Site, repository, text};

/// Compilers with their flags. The fourth is how cmix-lex is built.
pub const BUILDS: [&str; 9] = [
    "gcc -std=c99 -O2 -pedantic",
    "clang -std=c99 -Os -pedantic",
    "g++ -x c++ -O3 -march=native -ffast-math -flto",
    "clang++ -x c++ -O3 -march=native -ffp-model=fast -flto",
    "clang -O3 -march=native -ffp-model=fast -flto",
    "clang -Ofast -march=native",
    "gcc -O3 -march=native",
    "gcc -O0 -fsanitize=undefined -fno-sanitize-recover",
    "clang -O3 -march=native -fno-fast-math -ffp-contract=off -DMIXTRAIN_STRICT_FLAGS",
];

/// The rows on which a build of `mixer.h` differs from the runtime on the file `model`.
pub fn differences(site: &Site, build: &str, earlier: &[u8], rows: &[Row]) -> usize {
    let floats = rows.iter().flat_map(|row| row.logits.iter().copied().chain([row.final_p.into(), row.bit.into()]));
    site.write("rows", bytemuck::cast_slice(&floats.collect::<Vec<f32>>()));
    site.write("earlier", earlier);
    site.write("driver.c", include_str!("driver.c"));
    let words: Vec<&str> =
        build.split(' ').chain(["-Wall", "-Wextra", "-Werror", "driver.c", "-o", "driver"]).collect();
    site.tool(words[0], &words[1..]);
    let found: Vec<u16> = bytemuck::pod_collect_to_vec(&site.tool(site.path("driver"), &[]));
    assert_eq!(found.len(), rows.len());
    found
        .into_iter()
        .zip(predict(&mut Predictor::new(&site.model("model")).unwrap(), earlier, rows))
        .filter(|(c, rust)| c != rust)
        .count()
}

#[test]
#[cfg_attr(not(unix), ignore = "needs cc, which on Unix is also Rust's linker")]
fn the_built_in_models_and_a_new_one_give_the_runtimes_probabilities() {
    let site = Site::trained();
    for model in ["cmix-lex", "cmix-lex-wide", "run"] {
        site.json(&format!("export {model} --out model --c-header mixer.h"));
        let rows = rows(site.model("model").columns().len(), 4000);
        assert_eq!(differences(&site, "cc -std=c99 -O2", EARLIER, &rows), 0, "{model}");
    }
}

#[test]
#[ignore = "needs gcc and clang"]
fn every_kind_of_model_gives_the_runtimes_probabilities() {
    let site = Site::new();
    let off =
        |groups: &str| groups.split(' ').map(|group| format!("--set features.{group}=false ")).collect::<String>();
    let kinds = [
        ("int8", "--set model.width=21".to_owned()),
        ("f16", "--set model.mode=residual --set model.body=dense ".to_owned() + &off("costs counts spread")),
        (
            "int8",
            "--set model.weight_bits=4 --set model.sure_logit=6 --set model.pools=3 --set model.gates=2".to_owned(),
        ),
        ("f32", off("bytes errors spans")),
        ("int8", "--set adapt.rate=1e-3 --set regions.starts=[0,600]".to_owned()),
        ("int8", "--set model.body=linear ".to_owned() + &off("costs bytes orders words spread spans")),
    ];
    for (run, (precision, settings)) in kinds.into_iter().enumerate() {
        site.json(&format!("train tiny.toml --out {run} {settings}"));
        site.json(&format!("export {run} --out model --precision {precision} --c-header mixer.h"));
        for build in BUILDS {
            assert_eq!(differences(&site, build, EARLIER, &rows(5, 10_000)), 0, "{build} with {settings}");
        }
    }
}

#[test]
#[ignore = "needs gcc, clang and the real recordings"]
fn real_blocks_give_the_runtimes_probabilities_in_little_code() {
    let site = Site::real();
    let block = DataSet::open(&site.path("wikipedia")).unwrap().open_block(7).unwrap();
    let row = |row: usize| Row {
        logits: block.logits(row).unwrap().collect(),
        final_p: block.final_p()[row],
        bit: block.labels()[row] == 1,
    };
    let rows: Vec<Row> = (0..block.rows()).map(row).collect();
    for mode in ["replace", "residual", "adaptive"] {
        site.json(&format!("train configs/{mode}.toml --data wikipedia --out {mode} --set train.max_steps=200 --set data.train_fraction=0.2"));
        site.json(&format!("export {mode} --out model --precision int8 --c-header mixer.h"));
        for build in &BUILDS[..5] {
            assert_eq!(differences(&site, build, block.context(), &rows), 0, "{mode}: {build}");
        }
        site.write("entries.c", "#include \"mixer.h\"\nvoid *entries[] = {mixtrain_init, mixtrain_prime, mixtrain_predict, mixtrain_update, mixtrain_skip};");
        for compiler in ["gcc", "clang"] {
            site.tool(compiler, &["-Os", "-c", "entries.c"]);
            let sections = text(&site.tool("size", &["-A", "entries.o"]));
            let sizes = sections
                .lines()
                .filter(|line| line.starts_with(".text") || line.starts_with(".rodata.cst"))
                .map(|line| line.split_whitespace().nth(1).unwrap());
            let code: usize = sizes.map(|size| size.parse::<usize>().unwrap()).sum();
            let spec = site.model("model").spec().clone();
            let column_bytes = if spec.columns.iter().all(|column| column.is_plain()) { 8 } else { 28 };
            let bound = instruction_bytes(&spec) + column_bytes * spec.columns.len();
            assert!(
                (2000..=bound).contains(&code) && (mode == "adaptive" || bound < 10_500),
                "{mode}, {compiler}: {code}"
            );
        }
    }
    // Without the header's own pragmas these flags do change probabilities, so the checks above can fail.
    assert_ne!(differences(&site, &format!("{} -DMIXTRAIN_STRICT_FLAGS", BUILDS[4]), block.context(), &rows), 0);
}

#[test]
#[ignore = "needs gcc and clang"]
fn a_compiler_that_cannot_be_held_strict_stops_and_names_the_flag() {
    let site = Site::empty();
    site.write("model", std::fs::read(repository().join("tests/golden/model-v1-replace-int8.safetensors")).unwrap());
    site.json("export model --out copy --c-header mixer.h");
    for (flag, cure) in [("-U__GNUC__", "-ffp-contract=off"), ("-mfpmath=387", "-mfpmath=sse")] {
        let output = site.program("gcc").args([flag, "-fsyntax-only", "-x", "c", "mixer.h"]).output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains(cure));
    }
}

#[test]
#[ignore = "needs gcc and clang"]
fn drawn_specs_give_the_runtimes_probabilities() {
    let site = Site::empty();
    for seed in SEEDS.chain(WIDE_SEEDS).chain(ONLINE_SEEDS) {
        let fixture = Fixture::drawn(seed);
        let at = seed as usize;
        let layers = (seed % 4 == 3).then(|| {
            vec!["second", "output"]
                .into_iter()
                .skip(usize::from(fixture.spec.layers.len() < 2))
                .map(String::from)
                .collect()
        });
        let adapt = (seed % 3 != 1).then_some(Adapt { rate: 1e-3, every_rows: [64, 1, 37, 200][at % 4], layers });
        let weight_bits =
            (seed % 6 != 0 && seed % 4 != 1 || seed == 13).then(|| (3 + seed as u32 % 6).try_into().unwrap());
        let adapt = adapt.filter(|_| seed % 6 != 2);
        let mut spec = Spec {
            adapt,
            weight_bits,
            selector: fixture.spec.selector.with_regions([vec![], vec![40, 300], vec![0]][at % 5 % 3].clone()),
            ..fixture.spec.clone()
        };
        let after = Mixers { without_experts: seed.is_multiple_of(4), ..draw::mixers(seed + 100) };
        spec.set_online_after((seed.is_multiple_of(2) || seed == 19).then_some(after)).unwrap();
        let set = |set: usize| fixture.weights.iter().map(|weight| weight / (1 + 9 * set) as f32).collect();
        let sets: Vec<Vec<f32>> = (0..spec.selector.sets()).map(set).collect();
        let precisions = [Precision::Int8, Precision::F16, Precision::F32];
        let precision = precisions[if weight_bits.is_some() { 0 } else { at / 2 % 3 }];
        site.write(
            "drawn",
            mixtrain_runtime::Model::new(&spec, &sets, precision, &Default::default()).unwrap().to_bytes(),
        );
        site.json(&format!("export drawn --out model --precision {precision} --c-header mixer.h"));
        let mut rows = rows(spec.columns.given(), 4000);
        rows.iter_mut().step_by(7).for_each(|row| row.final_p = SKIPPED);
        for build in [BUILDS[3], BUILDS[at % BUILDS.len()]] {
            assert_eq!(differences(&site, build, EARLIER, &rows), 0, "{build} with {}", fixture.name);
        }
    }
}
