//! Choosing a device, and wgpu against the CPU.

use crate::site::Site;
#[cfg(feature = "gpu")]
use crate::site::{list, number, text};

#[test]
#[cfg(not(feature = "gpu"))]
fn a_build_without_burn_says_how_to_get_a_gpu() {
    let site = Site::trained();
    for flag in ["--device gpu", "--device gpu:1", "--device wgpu", "--engine burn"] {
        site.refuses(&format!("train tiny.toml --out other {flag}"), &["--no-default-features", "cargo install"]);
    }
    assert_eq!(site.json("devices")["auto"], "cpu");
}

#[test]
#[cfg(feature = "gpu")]
fn without_an_adapter_auto_takes_the_cpu_and_says_so() {
    let site = Site::new();
    assert!(site.says("train tiny.toml --out run").contains("no GPU adapter was found; using the CPU"));
    assert_eq!(site.json("devices")["auto"], "cpu");
    for device in ["gpu", "wgpu"] {
        site.refuses(&format!("eval run --device {device}"), &["no GPU", "--device cpu"]);
    }
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs Vulkan"]
fn a_software_adapter_is_taken_only_by_name() {
    let site = Site::trained().with_vulkan();
    let found = site.json("devices");
    let has_hardware = list(&found["adapters"]).iter().any(|adapter| adapter["software"] == false);
    assert_eq!(site.json("eval run")["device"], if has_hardware { "wgpu" } else { "cpu" });
    assert_eq!(site.run("eval run --device gpu").status.success(), has_hardware);
    assert_eq!(site.json("eval run --device wgpu")["adapter"], found["adapters"][0]["name"]);
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs Vulkan and the real recordings"]
fn wgpu_trains_and_scores_as_the_cpu_does() {
    let site = Site::real().with_vulkan();
    site.json("pack excerpt.res --out data --block-bytes 2048 --ctx-bytes 512 --first-byte 512 --warmup-bytes 256 --splits tvs");
    for mode in ["replace", "residual"] {
        let train =
            format!("train configs/{mode}.toml --set train.max_steps=60 --data wikipedia --set train.batch_rows=2048");
        let [cpu, wgpu] =
            ["cpu", "wgpu"].map(|device| site.json(&format!("{train} --device {device} --out {mode}-{device}")));
        assert!(
            wgpu["device"] == "wgpu" && (number(&cpu["val_bpb"]) - number(&wgpu["val_bpb"])).abs() < 2e-4,
            "{cpu} {wgpu}"
        );
        let [cpu, wgpu] =
            ["cpu", "wgpu"].map(|device| site.json(&format!("eval {mode}-wgpu --data data --device {device}")));
        assert!((number(&cpu["bpb"]) - number(&wgpu["bpb"])).abs() < 2e-5, "{cpu} {wgpu}");
    }
}

#[test]
#[cfg(feature = "gpu")]
fn the_burn_engine_makes_the_fused_engines_run() {
    let site = Site::new();
    let train = "train tiny.toml --set train.max_steps=12 --set train.precondition_every=0";
    let [fused, burn] = ["fused", "burn"].map(|engine| site.json(&format!("{train} --engine {engine} --out {engine}")));
    assert!(fused["engine"] == "fused" && burn["engine"] == "burn" && burn["device"] == "cpu");
    assert!((number(&fused["val_bpb"]) - number(&burn["val_bpb"])).abs() < 1e-4, "{fused} {burn}");
    assert!((number(&site.json("eval burn --split val --runtime")["bpb"]) - number(&burn["val_bpb"])).abs() < 1e-4);
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs Vulkan"]
fn each_kernel_and_engine_trains_on_a_numbered_adapter() {
    let site = Site::new().with_vulkan();
    let train = "train tiny.toml --set train.max_steps=12 --set train.precondition_every=0";
    let cpu = site.json(&format!("{train} --device cpu --out cpu"));
    for (flag, name) in [("kernel", "fused"), ("kernel", "general"), ("engine", "burn")] {
        let own = site.json(&format!("{train} --device gpu:0 --{flag} {name} --out {name}"));
        assert!(own[flag] == name && own["device"] == "wgpu", "{own}");
        assert!((number(&cpu["val_bpb"]) - number(&own["val_bpb"])).abs() < 1e-4, "{cpu} {own}");
        assert!(name != "fused" || number(&own["dispatches_per_step"]) <= 8.0);
    }
    site.refuses(&format!("{train} --device gpu:99"), &["gpu:99"]);
    let swept = site.json("sweep tiny.toml --set train.max_steps=3 --seeds 4 --device gpu:0,gpu:0");
    assert_eq!(list(&swept["entries"][0]["runs"]).len(), 4);
    let quiet = site.command("eval cpu").env_remove("XDG_RUNTIME_DIR").output().unwrap();
    assert!(quiet.status.success() && !text(&quiet.stderr).contains("error"), "{}", text(&quiet.stderr));
}
