//! A replace model falls back on an online mixer where its training text misleads it.

use mixtrain_train::random::Random;

use crate::made_up::Recording;
use crate::site::{Site, number, prose};

#[test]
fn a_replace_model_of_prose_stays_near_the_compressor_on_odd_data() {
    let site = Site::empty();
    let mut random = Random::new(1, 0);
    site.write("prose", prose(30_000));
    site.write("zeros", [0; 20_000]);
    site.write("noise", (0..20_000).map(|_| random.word() as u8).collect::<Vec<_>>());
    site.write("counters", (0..2500u32).flat_map(|step| (1000 + 3 * step).to_le_bytes()).collect::<Vec<_>>());
    site.json("record prose --out prose.res");
    site.json("pack prose.res --out data");
    site.json("init replace");
    site.json("train replace.toml --data data --out run --device cpu --set train.epochs=2 --set train.batch_rows=1024");
    let excess = |name: &str, settings: &str| {
        let found = site.json(&format!("eval run --data {name}.res {settings}"));
        number(&found["coded_bytes"]) - (1.03 * number(&found["cmix_coded_bytes"]) + 200.0)
    };
    for name in ["zeros", "noise", "counters"] {
        site.json(&format!("record {name} --out {name}.res"));
        assert!(excess(name, "") <= 0.0, "{name}: {}", excess(name, ""));
    }
    assert!(excess("counters", "--set model.fallback=false") > 0.0);
}

#[test]
fn engines_and_validation_fall_back_as_the_runtime_does() {
    // Four experts are timid, which a network that has hardly been trained does not know.
    let site = Recording::calibrated(1, 6000, 2).with_column("timid", "", |row| 0.2 * row.values[0]);
    let site =
        (0..3).fold(site, |site, at| site.with_column(&format!("t{at}"), "", |row| 0.2 * row.values[1])).packed("");
    let settings = "--set train.max_steps=1 --set train.learning_rate=1e-5 --set model.sure_logit=1";
    let trained = site.json(&format!("train tiny.toml --out run --device cpu {settings}"));
    let cost = |flags: &str| number(&site.json(&format!("eval run --split val {flags}"))["bpb"]);
    let exact = cost("--runtime");
    assert!((cost("--device cpu") - exact).abs() < 1e-4 && (number(&trained["val_bpb"]) - exact).abs() < 1e-4);
    assert!(cost("--runtime --set model.fallback=false") > 1.01 * exact);
}
