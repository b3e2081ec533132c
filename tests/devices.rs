//! Choosing a device, and wgpu against the CPU.

use crate::site::{Site, list, number};

#[test]
fn without_an_adapter_auto_takes_the_cpu_and_says_so() {
    let site = Site::new();
    assert!(site.says("train tiny.toml --out run").contains("no GPU adapter was found; using the CPU"));
    assert_eq!(site.json("devices")["auto"], "cpu");
    for device in ["gpu", "wgpu"] {
        site.refuses(&format!("eval run --device {device}"), &["no GPU", "--device cpu"]);
    }
}

#[test]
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
