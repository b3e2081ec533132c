//! Why an NVIDIA card that is there cannot be reached.

use std::fs::{self, File};
use std::path::Path;

use super::visible::first_entry;

/// Whether `devices`, which is `/dev` outside tests, has a card that this process may open. A job that was given no
/// card still sees the node's files, but cannot open them.
pub fn is_present(devices: &Path) -> bool {
    let is_card = |name: &str| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let mut entries = fs::read_dir(devices).into_iter().flatten().flatten();
    entries.any(|entry| is_card(&entry.file_name().to_string_lossy()) && File::open(entry.path()).is_ok())
}

/// Why the job has no NVIDIA adapter although it should have one. `visible` is the value of `CUDA_VISIBLE_DEVICES`.
pub fn obstacle(visible: Option<&str>, is_present: impl FnOnce() -> bool) -> Option<String> {
    match visible {
        Some(list) if list.trim().starts_with("MIG-") => {
            Some("CUDA_VISIBLE_DEVICES names a MIG slice, and those have no Vulkan; ask for a whole card".into())
        }
        Some(list) if first_entry(list).is_none() => None,
        _ => is_present().then(|| {
            "an NVIDIA card is present, but Vulkan cannot reach it. It needs the Vulkan loader (libvulkan1) and the \
             driver's graphics libraries; a container gets those with `graphics` in NVIDIA_DRIVER_CAPABILITIES, as in \
             `-e NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics`. A card in MIG mode has no Vulkan"
                .into()
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_was_meant_for_the_job_is_an_obstacle() {
        let says = |visible, is_present| obstacle(visible, || is_present).unwrap_or_default();
        for visible in [None, Some("0"), Some("GPU-ab")] {
            assert!(says(visible, true).contains("NVIDIA_DRIVER_CAPABILITIES"));
            assert_eq!(says(visible, false), "");
        }
        assert!(says(Some("MIG-ab"), false).contains("MIG slice"));
        assert_eq!(["", "-1", "NoDevFiles"].map(|none| says(Some(none), true)), [""; 3]);
    }

    #[test]
    fn only_a_numbered_file_is_a_card() {
        let devices = tempfile::tempdir().unwrap();
        fs::write(devices.path().join("nvidiactl"), "").unwrap();
        assert!(!is_present(devices.path()));
        fs::write(devices.path().join("nvidia3"), "").unwrap();
        assert!(is_present(devices.path()));
    }
}
