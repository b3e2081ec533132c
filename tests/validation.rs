//! Every shipped config on the GPU kernels, under Vulkan's validation layers.

use mixtrain_testkit::foreign::Foreign;

use crate::site::{Site, number, text};

/// wgpu gives every array of a WGSL kernel a stride, even one in workgroup memory, where drivers ignore it. wgpu itself
/// silences this message, and no kernel of ours can avoid it.
const WGPUS_OWN: &str = "VUID-StandaloneSpirv-None-10684";

/// Trains two steps on the CPU and on the kernels, whose SPIR-V goes into the folder `modules`.
fn train_under_the_layers(site: &Site, name: &str) {
    site.json(&format!("init {name}"));
    // A model with `weight_bits` then takes both steps on rounded weights.
    let settings = ["train.epochs=1", "train.batch_rows=512", "train.max_steps=2", "train.rounded_share=1"];
    let small = ["features.table_bits=12", "data.train_fraction=0.25"];
    let train = format!("train {name}.toml --data data --set {}", [&settings[..], &small].concat().join(" --set "));
    let cpu = site.json(&format!("{train} --device cpu --out {name}-cpu"));

    let output = site
        .command(&format!("{train} --device wgpu --kernel fused --out {name}-wgpu --json"))
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        .env("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true")
        .env("VK_KHRONOS_VALIDATION_REPORT_FLAGS", "error,warn")
        .env("VK_KHRONOS_VALIDATION_MESSAGE_ID_FILTER", WGPUS_OWN)
        .env("VK_KHRONOS_VALIDATION_LOG_FILENAME", format!("{name}.log"))
        .env("LVP_POISON_MEMORY", "true")
        .env("MESA_SPIRV_DUMP_PATH", "modules")
        .output()
        .unwrap();
    let said = text(&output.stderr);
    assert!(output.status.success() && !said.contains("doing without"), "{name}: {}: {said}", output.status);
    // The layers make their log as they load, so it also shows that they ran. They name it on standard output.
    assert_eq!(text(&site.read(&format!("{name}.log"))), "", "{name}");
    let result: String = text(&output.stdout).lines().filter(|line| !line.starts_with("Validation")).collect();
    let wgpu: serde_json::Value = result.parse().unwrap();
    let products = if ["linear", "mixers"].contains(&name) { "f32" } else { "f16" };
    assert!(wgpu["engine"] == "fused" && wgpu["device"] == "wgpu" && wgpu["products"] == products, "{wgpu}");
    assert!((number(&wgpu["val_bpb"]) / number(&cpu["val_bpb"]) - 1.0).abs() < 2e-4, "{cpu} {wgpu}");
}

#[test]
#[ignore = "needs cooperative matrices, and the validation layers"]
fn a_step_of_each_shipped_config_is_valid_vulkan_and_the_cpus() {
    let site = &Site::foreign(&Foreign { seed: 1, experts: 60, sides: 0, has_final: true, skipped: 0.0 }).with_vulkan();
    std::fs::create_dir(site.path("modules")).unwrap();
    // Most of the time is the driver's compiler, which takes one core.
    let configs = mixtrain::Config::SHIPPED;
    std::thread::scope(|scope| {
        for half in configs.chunks(configs.len().div_ceil(2)) {
            scope.spawn(move || half.iter().for_each(|(name, _)| train_under_the_layers(site, name)));
        }
    });
    let modules = Vec::from_iter(std::fs::read_dir(site.path("modules")).unwrap());
    assert!(modules.len() > 2 * configs.len());
    for module in modules {
        let layouts = ["--workgroup-scalar-block-layout", "--uniform-buffer-standard-layout"];
        let mut validator = site.program("spirv-val");
        let output = validator.args(["--target-env", "vulkan1.3"]).args(layouts).arg(module.unwrap().path()).output();
        let output = output.unwrap();
        assert!(output.status.success() || text(&output.stderr).contains(WGPUS_OWN), "{}", text(&output.stderr));
    }
}
