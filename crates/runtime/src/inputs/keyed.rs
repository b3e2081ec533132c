//! The contexts whose keys have a column. The compressor gives its value with the row, so their slots are found
//! then, and not ahead from the text.

use super::places::SlotAddresses;
use super::text::mix;
use crate::spec::{IntegerColumn, Spec};

/// The contexts whose keys have a column of the compressor's.
pub struct ColumnContexts {
    /// The index of each of these contexts, and the columns of its key.
    keys: Vec<(usize, Vec<IntegerColumn>)>,
    lacks_text: bool,
    place: Option<IntegerColumn>,
    shift: u32,
}

impl ColumnContexts {
    pub fn new(spec: &Spec) -> Self {
        let tables = spec.features.tables.iter().enumerate().skip(spec.features.text_tables());
        let column = |name: &String| spec.columns.find(name).map(|at| spec.columns.integer_at(at));
        Self {
            keys: tables.map(|(lane, table)| (lane, table.key_columns.iter().filter_map(column).collect())).collect(),
            lacks_text: spec.features.lacks_text,
            place: spec.columns.place().map(|column| spec.columns.integer_at(column)),
            shift: 32 - spec.features.table_bits,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Mixes a row's key columns into the hashes that the text gave, and finds those contexts' slots.
    #[inline(always)]
    pub fn locate(&self, stored: &[i8], places: &mut SlotAddresses) {
        for (lane, columns) in &self.keys {
            let start = match self.lacks_text {
                true => mix(mix(0, *lane as u32), self.place.map_or(0, |place| place.read(stored) as u32)),
                false => places.hashes[*lane],
            };
            let hash = columns.iter().fold(start, |hash, column| mix(hash, column.read(stored) as u32));
            places.hashes[*lane] = hash;
            places.slots[*lane] = hash >> self.shift;
        }
    }
}
