//! How a block's coded rows fall into sequences.

use std::collections::BTreeSet;

use mixtrain_data::Block;
use mixtrain_runtime::spec::{Binding, Spec};

/// Consecutive coded rows that recurrent layers see as one.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// How many there are.
    pub rows: u16,
    /// Whether they are of the region that the block is restricted to, if it is to any. Only those have tiles.
    pub is_wanted: bool,
}

/// Gives a row's key in the column that chooses the set of weights, if the model has one.
fn region_keys<'a>(block: &'a Block, spec: &Spec) -> Option<impl FnMut(usize) -> i32 + use<'a>> {
    let column = spec.region_column()?;
    let mut binding = Binding::new(spec, block.columns(), block.has_text()).ok()?;
    Some(move |row: usize| column.read(binding.counts(block.stored(row..row + 1))))
}

/// The sequences of a block. One ends when it is full, at a reset, where the region's column changes, and with the block.
pub fn sequences(block: &Block, spec: &Spec) -> Vec<Sequence> {
    let period = 8 * spec.reset_bytes;
    let mut key_of = region_keys(block, spec);
    let mut all = Vec::new();
    let mut add = |rows: usize, key: i32| {
        let is_wanted = block.region().is_none_or(|value| spec.region_value(key) == value as i64);
        let lengths = (0..rows).step_by(spec.sequence_rows).map(|done| spec.sequence_rows.min(rows - done) as u16);
        all.extend(lengths.map(|rows| Sequence { rows, is_wanted }));
    };
    for rows in (0..block.rows()).step_by(period).map(|start| start..block.rows().min(start + period)) {
        let Some(key_of) = &mut key_of else {
            add(block.coded_rows(rows), 0);
            continue;
        };
        let keys: Vec<i32> = rows.filter(|&row| !block.is_skipped(row)).map(key_of).collect();
        keys.chunk_by(|a, b| a == b).for_each(|run| add(run.len(), run[0]));
    }
    all
}

/// The coded rows in each of a block's sequences that has tiles.
pub fn sequence_lengths(block: &Block, spec: &Spec) -> Vec<u16> {
    sequences(block, spec).into_iter().filter(|sequence| sequence.is_wanted).map(|sequence| sequence.rows).collect()
}

/// The values that the column of `regions.by` takes in some blocks, ascending.
pub fn region_values(blocks: &[Block], spec: &Spec) -> Result<Vec<u64>, String> {
    let mut values = BTreeSet::new();
    for block in blocks {
        let Some(key_of) = region_keys(block, spec) else { continue };
        let mut last = None;
        for key in (0..block.rows()).filter(|&row| !block.is_skipped(row)).map(key_of) {
            if last.replace(key) != Some(key)
                && values.insert(spec.region_value(key))
                && values.len() > Spec::MAX_REGIONS
            {
                return Err(format!(
                    "the column of regions.by has more values than the limit of {} regions",
                    Spec::MAX_REGIONS
                ));
            }
        }
    }
    let unsigned =
        |value: i64| u64::try_from(value).map_err(|_| format!("the column of regions.by is {value}, below 0"));
    values.into_iter().map(unsigned).collect()
}
