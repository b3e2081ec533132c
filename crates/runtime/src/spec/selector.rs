//! Which set of weights codes a row. Set 0 is the common one, and each further set is a **region**.

use mixtrain_support::{Result, bail};
use serde::{Deserialize, Serialize};

use super::columns::{Column, Columns, IntegerColumn, Role};

/// What chooses among a model's sets of weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub enum Selector {
    /// The stream offset in bytes at which each region takes over, ascending.
    ByOffset(Vec<u64>),
    /// A column of the compressor's, and its value on each region's rows, ascending. A sequence ends where it changes.
    ByColumn(String, Vec<u64>),
}

/// A selector's keys in a model file.
#[derive(Serialize, Deserialize)]
struct Stored {
    regions: Vec<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    regions_by: Option<String>,
}

impl From<Stored> for Selector {
    fn from(Stored { regions, regions_by }: Stored) -> Self {
        match regions_by {
            Some(name) => Self::ByColumn(name, regions),
            None => Self::ByOffset(regions),
        }
    }
}

impl From<Selector> for Stored {
    fn from(selector: Selector) -> Self {
        Self { regions: selector.regions().to_vec(), regions_by: selector.column_name().map(String::from) }
    }
}

impl Selector {
    /// Most regions.
    pub const MAX_REGIONS: usize = 16;
    /// No stream is longer, so every offset lies below this.
    pub const MAX_STREAM_BYTES: u64 = 1 << 50;

    /// Each region's offset, or its value in the column.
    pub fn regions(&self) -> &[u64] {
        let (Self::ByOffset(regions) | Self::ByColumn(_, regions)) = self;
        regions
    }

    /// The sets of weights, the common one included.
    pub fn sets(&self) -> usize {
        1 + self.regions().len()
    }

    /// The same way of choosing, among other regions.
    pub fn with_regions(&self, regions: Vec<u64>) -> Self {
        Stored { regions, ..self.clone().into() }.into()
    }

    /// The name of the column that chooses, if one does.
    pub fn column_name(&self) -> Option<&str> {
        match self {
            Self::ByOffset(_) => None,
            Self::ByColumn(name, _) => Some(name),
        }
    }

    /// The selector as it reads the stored rows of a checked spec's columns.
    pub fn bind(&self, columns: &Columns) -> BoundSelector {
        match self {
            Self::ByOffset(starts) => BoundSelector::ByOffset(starts.clone()),
            Self::ByColumn(name, values) => {
                let at = columns.find(name).expect("the spec has been checked");
                let side = Some(columns[at].clone()).filter(|column| column.role == Role::Side);
                let column = KeyColumn { at, integer: columns.integer_at(at), side };
                let ranges = values.iter().map(|&value| column.keys_of(value)).collect();
                BoundSelector::ByColumn(column, ranges)
            }
        }
    }

    /// Says what is out of bounds.
    pub(super) fn check(&self, columns: &Columns) -> Result<()> {
        let regions = self.regions();
        let ascend = regions.is_sorted_by(|a, b| a < b) && regions.last() < Some(&Self::MAX_STREAM_BYTES);
        if regions.len() > Self::MAX_REGIONS || !ascend {
            bail!("regions must start at up to {} ascending offsets", Self::MAX_REGIONS);
        }
        match self {
            Self::ByColumn(name, _) if columns.find(name).is_none_or(|at| columns[at].role.is_prediction()) => {
                bail!("regions.by is {name:?}, which is none of the model's context or side columns")
            }
            _ => Ok(()),
        }
    }
}

/// The column that chooses a set. What a stored row has in it is that row's **key**.
pub struct KeyColumn {
    /// Its place among the spec's columns.
    pub at: usize,
    /// Reads the key.
    pub integer: IntegerColumn,
    /// The column, if it is a side column, whose keys are quantised.
    pub side: Option<Column>,
}

impl KeyColumn {
    /// The compressor's value for a key. A quantised one stands for the nearest integer.
    pub fn value(&self, key: i32) -> i64 {
        self.side.as_ref().map_or(key.into(), |side| side.dequantise(key as i8).round() as i64)
    }

    /// The least and the greatest key that stand for a value.
    fn keys_of(&self, value: u64) -> [i32; 2] {
        let candidates = (-127..=127).chain(i32::try_from(value).ok().filter(|_| self.side.is_none()));
        let keys = candidates.filter(|&key| self.value(key) == value as i64);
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
