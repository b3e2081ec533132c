//! `mixtrain bench`.

use serde_json::Value;

use crate::site::{CONFIG, Site, list, number};

/// Every engine agrees, and has a speed and stages.
fn assert_complete(found: &Value) {
    assert!(found["agrees"] == true && number(&found["feed_rows_per_second"]) > 0.0, "{found}");
    for check in list(&found["checks"]) {
        assert!(number(&check["gradient_error"]) < 2e-2 && number(&check["step_error"]) < 2e-2, "{check}");
        let is_own =
            |run: &&Value| ["config", "engine", "kernel", "products"].iter().all(|&key| run[key] == check[key]);
        let run = list(&found["runs"]).iter().find(is_own).unwrap_or_else(|| panic!("{check} was not timed"));
        assert!(number(&run["rows_per_second"]) > 0.0 && list(&run["stages"]).len() >= 2, "{run}");
    }
}

#[test]
fn it_needs_no_data_and_leaves_nothing_behind() {
    let site = Site::empty();
    let found = site.json("bench --quick --cache-dir scratch");
    assert_complete(&found);
    let runs = list(&found["runs"]);
    assert!(found["device"] == "cpu" && runs[0]["config"] == "replace" && runs[runs.len() - 1]["config"] == "cmix-lex");
    assert_eq!(runs[0]["parameters"], 14_329);
    assert_eq!(std::fs::read_dir(site.path("scratch")).unwrap().count(), 0);
}

#[test]
fn it_takes_a_users_model_and_refuses_bad_input() {
    let site = Site::empty();
    site.write("tiny.toml", CONFIG);
    let found = site.json("bench tiny.toml linear --experts 3 --quick");
    assert_complete(&found);
    assert_eq!(list(&found["runs"]).last().unwrap()["parameters"], 4);
    site.refuses("bench missing.toml", &["missing.toml"]);
    site.refuses("bench --experts 0", &["from 1 to 1023 experts"]);
    site.refuses("bench --device gpu", &["--device cpu"]);
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs Vulkan"]
fn an_adapter_is_checked_and_timed_resident_and_streamed() {
    let site = Site::empty().with_vulkan();
    site.write("tiny.toml", CONFIG.replace("width = 8", "width = 8\nsequence_rows = 8"));
    let found = site.json("bench tiny.toml --quick --device wgpu");
    assert_complete(&found);
    let runs = list(&found["runs"]);
    for kernel in ["fused", "general"] {
        let has = |streamed: bool| {
            runs.iter()
                .any(|run| run["kernel"] == kernel && run["streamed"] == streamed && run["share_of_peak"].is_f64())
        };
        assert!(has(false) && has(true), "{found}");
    }
    assert!(runs.iter().any(|run| run["engine"] == "burn"));
}
