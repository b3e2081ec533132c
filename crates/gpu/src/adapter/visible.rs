//! Which cards a job may use. Schedulers hand them out through variables of CUDA and of ROCm, which Vulkan ignores.

use super::vulkan;

/// A maker of cards.
pub struct Vendor {
    /// Its number on the PCI bus.
    id: u32,
    name: &'static str,
    /// Each of these that is set chooses among the cards that the one before it has left.
    variables: &'static [&'static str],
    /// A card's UUID as those variables spell it.
    uuid: fn(&wgpu::Adapter) -> Option<String>,
}

pub const NVIDIA: Vendor =
    Vendor { id: 0x10de, name: "NVIDIA", variables: &["CUDA_VISIBLE_DEVICES"], uuid: vulkan::uuid };
pub const AMD: Vendor =
    Vendor { id: 0x1002, name: "AMD", variables: &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"], uuid: amd_uuid };

/// ROCm's UUID is the serial number that the kernel's driver gives, and not Vulkan's.
fn amd_uuid(adapter: &wgpu::Adapter) -> Option<String> {
    let path = format!("/sys/bus/pci/devices/{}/unique_id", adapter.get_info().device_pci_bus_id);
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

/// How a scheduler names a card.
#[derive(Clone, Debug)]
struct Card {
    /// Such as `0000:3b:00.0`; it may be empty.
    pci_address: String,
    /// In hexadecimal, without dashes.
    uuid: Option<String>,
}

/// The first entry of a list, unless it is one of those that mean no card: such as "", "-1" and Slurm's "NoDevFiles".
pub fn first_entry(list: &str) -> Option<&str> {
    let entry = list.split(',').next()?.trim();
    (entry.starts_with("GPU-") || entry.parse::<usize>().is_ok()).then_some(entry)
}

/// Those of the `offered` cards that a list names, in its order. A number counts the offered cards, and a UUID may be cut
/// short. As in CUDA, the first entry that names no single card ends the list.
fn named_by(list: &str, offered: &[usize], cards: &[Card]) -> Vec<usize> {
    let named = |entry: &str| match entry.trim().strip_prefix("GPU-") {
        Some(start) => {
            let start = start.replace('-', "").to_lowercase();
            let matches = |&card: &usize| cards[card].uuid.as_ref().is_some_and(|uuid| uuid.starts_with(&start));
            let mut found = offered.iter().copied().filter(matches);
            found.next().filter(|_| found.next().is_none())
        }
        None => offered.get(entry.trim().parse::<usize>().ok()?).copied(),
    };
    let mut allowed = Vec::new();
    for card in list.split(',').map_while(named) {
        if !allowed.contains(&card) {
            allowed.push(card);
        }
    }
    allowed
}

impl Vendor {
    pub fn made(&self, adapter: &wgpu::Adapter) -> bool {
        adapter.get_info().vendor == self.id
    }

    /// The cards that the variables with these values allow, or why they allow none although they were meant to. Cards
    /// count by PCI address, as in Slurm and `nvidia-smi`.
    fn allowed(&self, cards: &[Card], lists: &[(&str, String)]) -> Result<Vec<usize>, String> {
        let mut allowed: Vec<usize> = (0..cards.len()).collect();
        allowed.sort_by_key(|&card| &cards[card].pci_address);
        for (variable, list) in lists {
            let offered = allowed.len();
            allowed = named_by(list, &allowed, cards);
            if let Some(entry) = first_entry(list).filter(|_| offered > 0 && allowed.is_empty()) {
                return Err(format!(
                    "{variable} starts with {entry}, which is none of the {offered} {} cards that Vulkan finds; correct \
                     it, or unset it",
                    self.name
                ));
            }
        }
        Ok(allowed)
    }

    /// If any of its variables is set, moves the allowed cards to the front of `adapters`, and removes its others.
    pub fn restrict(&self, adapters: &mut Vec<wgpu::Adapter>) -> Result<(), String> {
        let value = |&name: &&'static str| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned()));
        let lists: Vec<(&str, String)> = self.variables.iter().filter_map(value).collect();
        if lists.is_empty() {
            return Ok(());
        }
        let mut own: Vec<wgpu::Adapter> = adapters.extract_if(.., |adapter| self.made(adapter)).collect();
        // A card appears once for each API that drives it, and must be counted once.
        let first_api = own.first().map(|adapter| adapter.get_info().backend);
        own.retain(|adapter| Some(adapter.get_info().backend) == first_api);
        let card = |own: &wgpu::Adapter| Card { pci_address: own.get_info().device_pci_bus_id, uuid: (self.uuid)(own) };
        let allowed = self.allowed(&own.iter().map(card).collect::<Vec<_>>(), &lists)?;
        adapters.splice(..0, allowed.into_iter().map(|index| own[index].clone()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(vendor: &Vendor, lists: &[&str]) -> Result<Vec<usize>, String> {
        let card = |address: &str, uuid: &str| Card { pci_address: address.into(), uuid: Some(uuid.into()) };
        let cards =
            [card("0000:af:00.0", "ab12cd34ef"), card("0000:3b:00.0", "ab99000011"), card("0001:05:00.0", "07")];
        let lists = vendor.variables.iter().zip(lists).map(|(&name, &list)| (name, list.to_owned()));
        vendor.allowed(&cards, &lists.collect::<Vec<_>>())
    }

    #[test]
    fn cards_are_matched_by_address_or_uuid() {
        for (list, expected) in [
            ("0", &[1][..]),
            ("2, 1,2", &[2, 0]),
            ("GPU-AB12CD34-ef,0", &[0, 1]),
            ("1,-1,0", &[0]),
            ("", &[]),
            ("-1", &[]),
            ("NoDevFiles", &[]),
            ("MIG-ab12", &[]),
        ] {
            assert_eq!(allowed(&NVIDIA, &[list]).unwrap(), expected, "{list}");
        }
        for list in ["GPU-ab", "3"] {
            assert!(allowed(&NVIDIA, &[list]).unwrap_err().contains(&format!("starts with {list}")));
        }
    }

    #[test]
    fn hip_counts_the_cards_that_rocr_has_left() {
        assert_eq!(allowed(&AMD, &["2,0", "1,0"]).unwrap(), [1, 2]);
        assert_eq!(allowed(&AMD, &["", "0"]).unwrap(), [0; 0]);
        assert!(allowed(&AMD, &["2", "1"]).unwrap_err().starts_with("HIP_VISIBLE_DEVICES starts with 1"));
    }
}
