//! The contexts' statistics as input columns, a row at a time.

use mixtrain_support::Result;

use super::keyed::ColumnContexts;
use super::places::{ContextHasher, SlotAddresses};
use super::row::Reference;
use super::slot::{RowView, SlotStats};
use super::slots::Slots;
use super::text::Text;
use crate::spec::{Features, Spec, Table};

/// The number of contexts whose columns are computed together in one vector.
const GROUP: usize = 8;
const COLUMNS: usize = Table::KINDS.len();

pub struct Tables {
    hasher: ContextHasher,
    keyed: ColumnContexts,
    /// The current row's hashes and slots.
    pub places: SlotAddresses,
    pub slots: Slots,
    /// For each kind of column, the contexts that have it.
    holders: [Vec<usize>; 3],
    /// Whether one group has all contexts, and each kind's holders come first in it.
    is_compact: bool,
}

/// Every column of a group of contexts, with one context in each lane.
#[inline(always)]
fn columns_of(all_stats: [&SlotStats; GROUP], view: &RowView) -> [[f32; GROUP]; COLUMNS] {
    macro_rules! columns {
        ($($kind:ident: $($column:literal)*),*) => {[$($({
            let mut out = [0.0; GROUP];
            for lane in 0..GROUP {
                out[lane] = all_stats[lane].$kind.columns(view)[$column];
            }
            out
        }),*),*]};
    }
    columns!(errors: 0 1 2, recency: 0 1 2, counts: 0 1 2 3)
}

impl Tables {
    pub fn new(spec: &Spec) -> Result<Self> {
        let features = &spec.features;
        Ok(Self {
            hasher: ContextHasher::new(features),
            keyed: ColumnContexts::new(spec),
            places: SlotAddresses::default(),
            slots: Slots::new(features)?,
            holders: features.holders(),
            is_compact: features.tables.len() <= GROUP && features.holders_come_first(),
        })
    }

    /// Finds each context of the next row.
    #[inline(always)]
    pub fn select(&mut self, text: &Text) {
        self.places = self.hasher.find(text);
        let node = text.half_byte() as u32;
        for &home in &self.hasher.homes[..self.slots.contexts] {
            if node == 1 {
                self.slots.prefetch(home ^ 1);
            }
            // The next row's slot is one of these two, unless that row starts a half byte.
            if node < 8 {
                self.slots.prefetch(home ^ (2 * node));
                self.slots.prefetch(home ^ (2 * node + 1));
            }
        }
    }

    /// Writes the row's columns, and returns the rest of `columns`, which needs a vector to spare.
    #[inline(always)]
    pub fn read<'a>(&mut self, stored: &[i8], reference: &Reference, mut columns: &'a mut [f32]) -> &'a mut [f32] {
        self.keyed.locate(stored, &mut self.places);
        self.slots.claim(&self.places);
        let mut groups = [[[0.0; GROUP]; COLUMNS]; Features::MAX_TABLES / GROUP];
        for (group, slots) in groups.iter_mut().zip(self.places.slots[..self.slots.contexts].chunks(GROUP)) {
            let chosen = std::array::from_fn(|lane| self.slots.stats(slots.get(lane).copied().unwrap_or(0)));
            *group = columns_of(chosen, &RowView::new(reference, self.slots.now));
        }
        for (column, kind) in Table::KINDS.into_iter().enumerate() {
            let holders = &self.holders[kind];
            if self.is_compact {
                columns[..GROUP].copy_from_slice(&groups[0][column]);
            } else {
                for (value, context) in columns.iter_mut().zip(holders) {
                    *value = groups[context / GROUP][column][context % GROUP];
                }
            }
            columns = &mut columns[holders.len()..];
        }
        columns
    }
}
