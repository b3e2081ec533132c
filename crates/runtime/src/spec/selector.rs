//! Which set of weights codes a row. Set 0 is the common one, and each further set serves one **region**: a stretch of the
//! stream, or the rows on which a column has one value.

use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::columns::{Column, Columns, IntegerColumn, Role};

/// What chooses among a model's sets of weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selector {
    /// For each region, ascending, the offset in bytes at which it starts, or the value that `column` has in it.
    pub regions: Vec<u64>,
    /// The compressor's column that chooses the region, if the offset does not. Recurrent layers start afresh
    /// where the value of that column changes.
    #[serde(rename = "regions_by", default, skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
}

impl Selector {
    pub const MAX_REGIONS: usize = 16;
    /// No stream is longer, so every offset lies below this.
    pub const MAX_STREAM_BYTES: u64 = 1 << 50;

    pub fn regions(&self) -> &[u64] {
        &self.regions
    }

    /// The sets of weights, the common one included.
    pub fn sets(&self) -> usize {
        1 + self.regions.len()
    }

    /// A selector with the same column, if any, and other regions.
    pub fn with_regions(&self, regions: Vec<u64>) -> Self {
        Self { regions, ..self.clone() }
    }

    pub fn column_name(&self) -> Option<&str> {
        self.column.as_deref()
    }

    /// Resolves the column's name among those of a checked spec.
    pub fn bind(&self, columns: &Columns) -> BoundSelector {
        let Some(name) = &self.column else { return BoundSelector::ByOffset(self.regions.clone()) };
        let at = columns.find(name).expect("the spec has been checked");
        let side = Some(columns[at].clone()).filter(|column| column.role == Role::Side);
        let column = KeyColumn { at, integer: columns.integer_at(at), side };
        let ranges = self.regions.iter().map(|&value| column.keys_of(value)).collect();
        BoundSelector::ByColumn(column, ranges)
    }

    pub(super) fn check(&self, columns: &Columns) -> Result<()> {
        let ascend = self.regions.is_sorted_by(|a, b| a < b) && self.regions.last() < Some(&Self::MAX_STREAM_BYTES);
        let most = Self::MAX_REGIONS;
        ensure!(self.regions.len() <= most && ascend, "regions must start at up to {most} ascending offsets");
        let Some(name) = &self.column else { return Ok(()) };
        let is_usable = columns.find(name).is_some_and(|at| !columns[at].role.is_prediction());
        ensure!(is_usable, "regions.by is {name:?}, which is none of the model's context or side columns");
        Ok(())
    }
}

/// The column that chooses a set. What a stored row has in it is that row's **key**.
pub struct KeyColumn {
    /// Its place among the spec's columns.
    pub at: usize,
    pub integer: IntegerColumn,
    /// The column, if it is a side column, whose keys are quantised.
    pub side: Option<Column>,
}

impl KeyColumn {
    /// The compressor's value for a key. A side column's key is dequantised and rounded to an integer.
    pub fn value(&self, key: i32) -> i64 {
        self.side.as_ref().map_or(key.into(), |side| side.dequantise(key as i8).round() as i64)
    }

    /// The least and the greatest key that stand for a value.
    fn keys_of(&self, value: u64) -> [i32; 2] {
        let candidates = (-127..=127).chain(i32::try_from(value).ok().filter(|_| self.side.is_none()));
        let keys = candidates.filter(|&key| self.value(key) == value as i64);
        // No key gives an empty range. C has no literal for `i32::MIN` itself.
        keys.fold([i32::MAX, i32::MIN + 1], |[least, most], key| [least.min(key), most.max(key)])
    }
}

/// A [`Selector`] that is ready to read rows.
pub enum BoundSelector {
    /// The offset at which each region starts.
    ByOffset(Vec<u64>),
    /// The column, and the least and the greatest key of each region.
    ByColumn(KeyColumn, Vec<[i32; 2]>),
}

impl BoundSelector {
    /// The set of weights for a stored row that has this number in its stream.
    #[inline(always)]
    pub fn set_for(&self, row: u64, stored: &[i8]) -> usize {
        match self {
            Self::ByOffset(starts) => starts.partition_point(|&start| start <= row / 8),
            Self::ByColumn(column, ranges) => {
                let key = column.integer.read(stored);
                ranges.iter().position(|&[least, most]| (least..=most).contains(&key)).map_or(0, |at| at + 1)
            }
        }
    }

    /// The column whose change of key ends a sequence, if there is one.
    pub fn key_column(self) -> Option<KeyColumn> {
        match self {
            Self::ByOffset(_) => None,
            Self::ByColumn(column, _) => Some(column),
        }
    }
}
