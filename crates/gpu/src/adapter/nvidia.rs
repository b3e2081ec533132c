//! NVIDIA's cards: which of them a job may use, and why one that is there cannot be reached.
//!
//! Schedulers hand out cards through `CUDA_VISIBLE_DEVICES`, which Vulkan ignores.

use std::fs::{self, File};
use std::path::Path;

/// NVIDIA's number on the PCI bus.
pub const VENDOR: u32 = 0x10de;

/// How CUDA and Slurm name a card.
#[derive(Clone, Debug)]
pub struct Card {
    /// Such as `0000:3b:00.0`; it may be empty.
    pub pci_address: String,
    /// In hexadecimal, without dashes.
    pub uuid: Option<String>,
}

/// The `cards` that `visible`, the value of `CUDA_VISIBLE_DEVICES`, names, in its order. A number counts the cards by
/// PCI address, as Slurm and `nvidia-smi` do, and a UUID may be cut short. As in CUDA, the first entry that names no
/// single card ends the list.
pub fn allowed(cards: &[Card], visible: &str) -> Vec<usize> {
    let mut by_address: Vec<usize> = (0..cards.len()).collect();
    by_address.sort_by_key(|&card| &cards[card].pci_address);
    let named = |entry: &str| match entry.trim().strip_prefix("GPU-") {
        Some(start) => {
            let start = start.replace('-', "").to_lowercase();
            let matches = |&card: &usize| cards[card].uuid.as_ref().is_some_and(|uuid| uuid.starts_with(&start));
            let mut found = (0..cards.len()).filter(matches);
            found.next().filter(|_| found.next().is_none())
        }
        None => by_address.get(entry.trim().parse::<usize>().ok()?).copied(),
    };
    let mut allowed = Vec::new();
    for card in visible.split(',').map_while(named) {
        if !allowed.contains(&card) {
            allowed.push(card);
        }
    }
    allowed
}

/// Whether `devices`, which is `/dev` outside tests, has a card that this process may open. A job that was given no
/// card still sees the node's files, but cannot open them.
pub fn is_present(devices: &Path) -> bool {
    let is_card = |name: &str| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let mut entries = fs::read_dir(devices).into_iter().flatten().flatten();
    entries.any(|entry| is_card(&entry.file_name().to_string_lossy()) && File::open(entry.path()).is_ok())
}

/// Why the job has no NVIDIA adapter although it should have one, given how many cards Vulkan `found`.
pub fn obstacle(visible: Option<&str>, found: usize, is_present: impl FnOnce() -> bool) -> Option<String> {
    let first = visible.map(|list| list.split(',').next().unwrap_or_default().trim());
    match first {
        Some(entry) if entry.starts_with("MIG-") => {
            Some("CUDA_VISIBLE_DEVICES names a MIG slice, and those have no Vulkan; ask for a whole card".into())
        }
        // Such as "", "-1" and Slurm's "NoDevFiles", which all mean that the job is to have no card.
        Some(entry) if !entry.starts_with("GPU-") && entry.parse::<usize>().is_err() => None,
        Some(entry) if found > 0 => Some(format!(
            "CUDA_VISIBLE_DEVICES starts with {entry}, which is none of the {found} NVIDIA cards that Vulkan finds; \
             correct it, or unset it"
        )),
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
    fn cards_are_matched_by_address_or_uuid() {
        let card = |address: &str, uuid: &str| Card { pci_address: address.into(), uuid: Some(uuid.into()) };
        let cards =
            [card("0000:af:00.0", "ab12cd34ef"), card("0000:3b:00.0", "ab99000011"), card("0001:05:00.0", "07")];
        for (visible, expected) in [
            ("0", &[1][..]),
            ("2, 1,2", &[2, 0]),
            ("GPU-AB12CD34-ef,0", &[0, 1]),
            ("GPU-ab", &[]),
            ("1,-1,0", &[0]),
            ("3", &[]),
            ("", &[]),
            ("MIG-ab12", &[]),
        ] {
            assert_eq!(allowed(&cards, visible), expected, "{visible}");
        }
    }

    #[test]
    fn a_card_that_was_meant_for_the_job_is_an_obstacle() {
        let says = |visible, found, is_present| obstacle(visible, found, || is_present).unwrap_or_default();
        for visible in [None, Some("0"), Some("GPU-ab")] {
            assert!(says(visible, 0, true).contains("NVIDIA_DRIVER_CAPABILITIES"));
            assert_eq!(says(visible, 0, false), "");
        }
        assert!(says(Some("MIG-ab"), 0, false).contains("MIG slice"));
        assert!(says(Some("4,0"), 2, true).contains("starts with 4"));
        assert_eq!(["", "-1", "NoDevFiles"].map(|none| says(Some(none), 1, true)), [""; 3]);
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
