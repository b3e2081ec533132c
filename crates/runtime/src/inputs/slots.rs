//! The one array of slots that all contexts share. A context that finds another's hash in its slot takes it
//! over, empty.

use memmap2::MmapMut;
use mixtrain_support::{Error, Result};

use super::places::SlotAddresses;
use super::row::{Outcome, Reference};
use super::slot::{Slot, SlotStats};
use crate::spec::Features;
use crate::vector::isa::prefetch;

/// The hashed table that all contexts share.
pub struct Slots {
    memory: MmapMut,
    /// How many contexts a row has.
    pub contexts: usize,
    /// How many of the first contexts depend on the text alone. Only these are updated on rows without columns.
    text_contexts: usize,
    /// Counts the calls of `clear`. A slot of an older generation counts as empty, so `clear` need not write the slots.
    generation: u32,
    /// The current row, counted from 1 and with the primed rows.
    pub now: u32,
}

impl Slots {
    /// An empty table. It fails if there is no memory for it.
    pub fn new(features: &Features) -> Result<Self> {
        let bytes = features.slots() * size_of::<Slot>();
        let memory = MmapMut::map_anon(bytes).map_err(|error| {
            Error::invalid(format!(
                "there is no memory for {} MiB of context tables ({error}); free some, or train with a lower \
                 features.table_bits",
                bytes >> 20
            ))
        })?;
        // Slots are read at random, so small pages would spend most of the time on address translation.
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage).ok();
        let contexts = features.tables.len();
        Ok(Self { memory, contexts, text_contexts: features.text_tables(), generation: 0, now: 1 })
    }

    /// Forgets every context.
    pub fn clear(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.now = 1;
        if self.generation == 0 {
            self.memory.fill(0);
        }
    }

    /// Asks the processor for a slot that will soon be read.
    #[inline(always)]
    pub fn prefetch(&self, slot: u32) {
        prefetch(self.memory.as_ptr().cast::<Slot>().wrapping_add(slot as usize));
    }

    /// What a claimed slot holds.
    #[inline(always)]
    pub fn stats(&self, slot: u32) -> &SlotStats {
        &bytemuck::cast_slice::<u8, Slot>(&self.memory)[slot as usize].stats
    }

    /// Claims the slots of a row that is to be read.
    #[inline(always)]
    pub fn claim(&mut self, places: &SlotAddresses) {
        let slots: &mut [Slot] = bytemuck::cast_slice_mut(&mut self.memory);
        for context in 0..self.contexts.min(Features::MAX_TABLES) {
            slots[places.slots[context] as usize].claim(self.generation, places.hashes[context]);
        }
    }

    /// Updates the claimed slots with the row's outcome.
    #[inline(always)]
    pub fn record(&mut self, places: &SlotAddresses, reference: &Reference, outcome: &Outcome, bit: bool) {
        let slots: &mut [Slot] = bytemuck::cast_slice_mut(&mut self.memory);
        let now = self.now;
        for &slot in &places.slots[..self.contexts] {
            slots[slot as usize].stats.record(reference, outcome, bit, now);
        }
        self.now = now.wrapping_add(1);
    }

    /// Claims each slot, shows it to `read` and updates it, in one pass. That equals [`Self::claim`] followed by
    /// [`Self::record`] unless two contexts collide in one slot.
    #[inline(always)]
    pub fn visit(
        &mut self,
        places: &SlotAddresses,
        reference: &Reference,
        bit: bool,
        mut read: impl FnMut(usize, &SlotStats),
    ) {
        let Self { generation, now, .. } = *self;
        let slots: &mut [Slot] = bytemuck::cast_slice_mut(&mut self.memory);
        let outcome = reference.outcome(bit);
        for context in 0..self.contexts.min(Features::MAX_TABLES) {
            let stats = slots[places.slots[context] as usize].claim(generation, places.hashes[context]);
            read(context, stats);
            stats.record(reference, &outcome, bit, now);
        }
        self.now = now.wrapping_add(1);
    }

    /// Counts a bit for which there are no experts: earlier text, or a skipped row.
    #[inline(always)]
    pub fn prime(&mut self, places: &SlotAddresses, bit: bool) {
        let Self { generation, now, .. } = *self;
        let slots: &mut [Slot] = bytemuck::cast_slice_mut(&mut self.memory);
        for context in 0..self.text_contexts.min(Features::MAX_TABLES) {
            slots[places.slots[context] as usize].claim(generation, places.hashes[context]).count(bit, now);
        }
        self.now = now.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::{Atom, Table};

    #[test]
    fn a_clearing_empties_the_slots_even_when_the_generation_wraps_around() {
        let table =
            Table { key: [Atom::Byte1].into(), key_columns: Vec::new(), errors: true, recency: true, counts: true };
        let features = Features { tables: vec![table], table_bits: 8, ..Features::default() };
        let mut slots = Slots::new(&features).unwrap();
        let places = SlotAddresses::default();
        let is_empty = |slots: &mut Slots| {
            slots.claim(&places);
            bytemuck::bytes_of(slots.stats(0)).iter().all(|&byte| byte == 0)
        };
        for generation in [u32::MAX, 0] {
            slots.prime(&places, true);
            assert!(!is_empty(&mut slots));
            slots.generation = generation;
            slots.clear();
            assert!(is_empty(&mut slots));
        }
    }
}
