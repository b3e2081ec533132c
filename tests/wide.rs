//! Models with hundreds of experts.

use mixtrain_runtime::spec::Front;
use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_train::random::Random;

use crate::site::{CONFIG, Site, example, number, text};

const EXPERTS: usize = 400;

/// Of a compressor's experts, one in ten knows something of the bit, and the others are noise. None is good alone.
fn crowd() -> Site {
    let site = Site::empty();
    let mut random = Random::new(4, 0);
    let mut trace = Vec::new();
    for _ in 0..8 * 6000 {
        let known = 5.0 * random.signed();
        trace.extend(((65535.0 * sigmoid(known)) as u16).max(1).to_le_bytes());
        trace.push(u8::from(0.5 + 0.5 * random.signed() < sigmoid(known)));
        let logit = |expert: usize| (if expert % 10 == 7 { known } else { 0.0 }) + 4.0 * random.signed();
        trace.extend((0..EXPERTS).map(logit).map(|logit| (10.0 * logit).round() as i8 as u8));
    }
    site.write("trace.bin", trace);
    let record = 3 + EXPERTS;
    site.write(
        "layout.toml",
        format!(
            "record_bytes = {record}\nfinal_p = {{ offset = 0, type = \"u16\" }}\nbit = {{ offset = 2, mask = 1 }}\n\
             [[columns]]\nname = \"input\"\noffset = 3\ntype = \"i8\"\nscale = 0.1\ncount = {EXPERTS}\n"
        ),
    );
    site.json("pack trace.bin --layout layout.toml --out data --all --block-bytes 1000 --splits ttvtts");
    site.write("tiny.toml", CONFIG);
    site
}

#[test]
fn a_crowd_of_experts_is_pooled_and_is_not_copied_into_the_cache() {
    let site = crowd();
    let run = site.json("train tiny.toml --out run --cache-dir features --set model.fallback=false");
    // The recorded probability is the true one, which nothing can beat.
    assert!(number(&run["val_saved_percent"]) > -6.0, "{run}");
    let model = site.model("run");
    let Front::Pools(pools) = &model.spec().front else { panic!("the model has no pools") };
    assert!(pools.gated.iter().filter(|&&column| column % 10 == 7).count() >= 30);

    let cached: u64 =
        std::fs::read_dir(site.path("features")).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(cached < 5 * 8000 * EXPERTS as u64 / 3, "{cached}");
    let [engine, runtime] = ["", "--runtime"].map(|flag| number(&site.json(&format!("eval run {flag}"))["bpb"]));
    assert!((engine / runtime - 1.0).abs() < 1e-5);
    site.json("roundtrip run");

    let gated = site.json("train tiny.toml --out gated --set model.pools=0 --set model.fallback=false");
    assert!(site.model("gated").spec().front == Front::Gates);
    assert!(number(&gated["val_bpb"]) > number(&run["val_bpb"]));
}

#[test]
fn a_wide_run_resumes_and_fine_tunes_with_its_own_reference() {
    let site = crowd();
    let train = "train tiny.toml --set model.sure_logit=4 --set model.drop=[\"input.3\"] --set train.epochs=1";
    site.json(&format!("{train} --out whole"));
    site.json(&format!("{train} --out stopped --set train.max_steps=9"));
    site.json(&format!("{train} --out stopped --resume"));
    assert_eq!(site.model("stopped").weights(), site.model("whole").weights());
    site.json(&format!("{train} --out tuned --init whole --set data.train_fraction=0.25"));
    assert_eq!(site.model("tuned").spec(), site.model("whole").spec());
    site.refuses(&format!("{train} --out other --init whole --set model.pools=4"), &["model.pools"]);
    site.refuses("train tiny.toml --out other --set model.pools=4 --set model.body=linear", &["hidden layer"]);
    site.refuses("train tiny.toml --out other --set model.pools=0 --set model.gates=4", &["model.gates"]);
}

#[test]
fn the_built_in_wide_model_takes_cmix_lexs_inputs_and_nothing_of_its_mixers() {
    let site = Site::empty();
    let found = site.json("export cmix-lex-wide --out model --c-header wide.h");
    let names: Vec<String> = (0..590).map(|at| format!("input.{at}")).collect();
    assert!(found["columns"] == serde_json::json!(names) && found["mode"] == "replace");
    assert!(site.model("model").spec().is_integer());
}

/// Writes a trace of floats that lie near the edges of the layout's steps, and prints the header's cost in bytes.
const RECORDER: &str = r#"
#include <math.h>
#include <stdlib.h>
#include "trace.h"
#include "mixer.h"
static mixtrain_state mixer;
int main(void) {
    FILE *trace = fopen("trace.bin", "wb");
    double bits = 0;
    mixtrain_init(&mixer);
    for (int row = 0; row < 16000; row++) {
        float inputs[590];
        const int known = rand() % 81 - 40, bit = rand() / (RAND_MAX + 1.0) < 1 / (1 + exp(-0.096 * known));
        for (int at = 0; at < 590; at++) inputs[at] = (float)((known + rand() % 21 - 9.5 + (rand() % 9 - 4) * 1e-6) * 0.096086614);
        trace_bit(trace, (unsigned)(65536 / (1 + exp(-0.096 * known))), bit, inputs);
        const unsigned p = mixtrain_predict(&mixer, inputs, 0);
        bits -= log2((bit ? p : 65536 - p) / 65536.0);
        mixtrain_update(&mixer, bit);
    }
    printf("%.9f", bits / 8);
    return fclose(trace);
}
"#;

#[test]
#[ignore = "needs gcc and clang"]
fn on_an_i8_layout_the_header_costs_just_what_eval_says() {
    let site = Site::empty();
    site.write("recorder.c", RECORDER);
    site.write("tiny.toml", CONFIG);
    let costs = |model: &str, compiler: &str| {
        site.write("trace.h", site.says("writer --layout inputs.toml"));
        site.json(&format!("export {model} --c-header mixer.h"));
        let words: Vec<&str> = compiler.split(' ').chain(["recorder.c", "-lm", "-o", "recorder"]).collect();
        site.tool(words[0], &words[1..]);
        let header: f64 = text(&site.tool(site.path("recorder"), &[])).parse().unwrap();
        (header, site.json(&format!("eval {model} --data trace.bin --layout inputs.toml")))
    };
    let assert_equal = |model: &str| {
        for compiler in ["gcc -O2", "clang -O3 -march=native -ffp-model=fast"] {
            let (header, score) = costs(model, compiler);
            assert!((header - number(&score["cost_bytes"])).abs() < 1e-7, "{model}, {compiler}: {header} and {score}");
            assert!(!score["warnings"].to_string().contains("rounds"));
        }
    };
    // A step that is written with a digit less is the same step.
    site.write("inputs.toml", example("replacing", "toml").replace("0.096086614", "0.0960866"));
    assert_equal("cmix-lex-wide");

    site.write("inputs.toml", example("replacing", "toml").replace("0.096086614", "0.125"));
    assert!(costs("cmix-lex-wide", "gcc -O2").1["warnings"].to_string().contains("rounds"));
    site.json("pack trace.bin --layout inputs.toml --out data");
    site.json("train tiny.toml --out run --set train.max_steps=5 --set model.weight_bits=7");
    assert!(site.says("inspect run").contains("integers of 7 bits"));
    assert_equal("run");
}
