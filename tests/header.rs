//! The C header against the Rust runtime.

use mixtrain_data::DataSet;
use mixtrain_data::trace::Record;
use mixtrain_runtime::Predictor;
use mixtrain_runtime::header::CODE_BYTES;

use crate::runtime::{EARLIER, Row, predict, rows};
use crate::site::{Site, example, repository, text};

/// Compilers with their flags. The fourth is how cmix-lex is built.
const BUILDS: [&str; 9] = [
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
fn differences(site: &Site, build: &str, earlier: &[u8], rows: &[Row]) -> usize {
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
        .zip(predict(&mut Predictor::new(&site.model("model")), earlier, rows))
        .filter(|(c, rust)| c != rust)
        .count()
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
        ("f32", off("bytes errors spans")),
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
        logits: block.logits(row).collect(),
        final_p: block.final_p()[row],
        bit: block.labels()[row] == 1,
    };
    let rows: Vec<Row> = (0..block.rows()).map(row).collect();
    for mode in ["replace", "residual"] {
        site.json(&format!("train configs/{mode}.toml --data wikipedia --out {mode} --set train.max_steps=200 --set data.train_fraction=0.2"));
        site.json(&format!("export {mode} --out model --precision int8 --c-header mixer.h"));
        for build in &BUILDS[..5] {
            assert_eq!(differences(&site, build, block.context(), &rows), 0, "{mode}: {build}");
        }
        site.write("entries.c", "#include \"mixer.h\"\nvoid *entries[] = {mixtrain_init, mixtrain_prime, mixtrain_predict, mixtrain_update};");
        for compiler in ["gcc", "clang"] {
            site.tool(compiler, &["-Os", "-c", "entries.c"]);
            let sections = text(&site.tool("size", &["-A", "entries.o"]));
            let sizes = sections
                .lines()
                .filter(|line| line.starts_with(".text") || line.starts_with(".rodata.cst"))
                .map(|line| line.split_whitespace().nth(1).unwrap());
            let code: usize = sizes.map(|size| size.parse::<usize>().unwrap()).sum();
            assert!((2000..=CODE_BYTES).contains(&code), "{compiler}: {code}");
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
fn the_manuals_writer_makes_a_trace() {
    let site = Site::empty();
    let main =
        "int main(void) { const float slots[26] = {0.1f, -3, [25] = 7.3f}; trace_bit(stdout, 40000, 1, slots); }";
    site.write("writer.c", example("compressor", "c") + main);
    let mut slots = [0.0; 26];
    (slots[0], slots[1], slots[25]) = (0.1, -3.0, 7.3);
    site.tool("gcc", &["-Wall", "-Werror", "writer.c", "-o", "writer"]);
    assert_eq!(site.tool(site.path("writer"), &[]), bytemuck::bytes_of(&Record::new(40000, true, slots)));
}
