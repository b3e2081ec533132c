//! The table of a model's inputs. It is stored in the model file, and drives the CPU, GPU and C
//! versions alike, so a new running mean or context is one new line in [`Groups::features`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::layout::LANES;

/// What a running mean follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The reference's cost.
    Cost,
    /// Its cost less what it expected.
    Surprise,
    /// 1 when the less likely bit came.
    Miss,
}

/// A running mean over earlier rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    /// What it follows.
    pub source: Source,
    /// The share of the gap that one row closes.
    pub rate: f32,
    /// What it is multiplied by before it is squashed into an input.
    pub gain: f32,
}

/// A part of a context. Every context also has the finished bits of the current byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Atom {
    /// The last byte.
    Byte1,
    /// The one before it.
    Byte2,
    /// The third from last.
    Byte3,
    /// The current word so far.
    Word,
    /// The word before it.
    PreviousWord,
}

/// What happened before in one kind of context, and which of its columns the model reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// The context.
    pub key: BTreeSet<Atom>,
    /// Three columns: the reference's slow and fast error there, and the evidence for them.
    pub errors: bool,
    /// Three columns: its error there of late, how long ago it was there, and how its logit has moved since.
    pub recency: bool,
    /// Four columns: the odds of the bits seen there, those against the reference, and when each bit last came.
    pub counts: bool,
}

impl Table {
    /// Whether it has errors, recency and counts.
    pub fn kinds(&self) -> [bool; 3] {
        [self.errors, self.recency, self.counts]
    }

    /// Its columns.
    pub fn columns(&self) -> usize {
        3 * usize::from(self.errors) + 3 * usize::from(self.recency) + 4 * usize::from(self.counts)
    }
}

/// A model's inputs beyond the leads and the reference's confidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Features {
    /// The running means.
    pub means: Vec<Mean>,
    /// The bit's place, the bits before it in its byte, and the last byte.
    pub byte_inputs: bool,
    /// The contexts. Those that have a kind of column come before those that lack it.
    pub tables: Vec<Table>,
    /// All contexts share `2^table_bits` slots of 64 bytes.
    pub table_bits: u32,
    /// Four columns on how the experts disagree.
    pub spread: bool,
    /// Five columns on how the current byte and word have gone.
    pub spans: bool,
}

impl Features {
    /// Most contexts: they are read side by side, in one vector.
    pub const MAX_TABLES: usize = 8;
    /// Most running means, for the same reason.
    const MAX_MEANS: usize = LANES;

    /// The int8 context columns of a row: the tables' (a column of each context, then the next
    /// column), then spread, then spans.
    pub fn context_columns(&self) -> usize {
        self.tables.iter().map(Table::columns).sum::<usize>()
            + 4 * usize::from(self.spread)
            + 5 * usize::from(self.spans)
    }

    /// How many contexts have one of [`Table::kinds`].
    pub fn tables_with(&self, kind: usize) -> usize {
        self.tables.iter().filter(|table| table.kinds()[kind]).count()
    }

    /// The slots that the contexts share.
    pub fn slots(&self) -> usize {
        if self.tables.is_empty() { 1 } else { 1 << self.table_bits }
    }

    /// Says what is out of bounds.
    pub fn check(&self) -> Result<(), String> {
        if !(8..=24).contains(&self.table_bits) {
            return Err(format!("table_bits is {}, outside the limits of 8 to 24", self.table_bits));
        }
        let is_sound = |mean: &Mean| (1e-6..=1.0).contains(&mean.rate) && (1e-3..=1e4).contains(&mean.gain);
        let in_order = (0..3).all(|kind| self.tables.is_sorted_by_key(|table| !table.kinds()[kind]));
        if self.tables.len() > Self::MAX_TABLES
            || self.means.len() > Self::MAX_MEANS
            || !in_order
            || !self.means.iter().all(is_sound)
        {
            return Err("its running means or contexts are out of bounds".into());
        }
        Ok(())
    }
}

/// The `[features]` table of a config: groups of inputs that can be switched off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Groups {
    pub costs: bool,
    pub bytes: bool,
    pub orders: bool,
    pub words: bool,
    pub errors: bool,
    pub recency: bool,
    pub counts: bool,
    pub spread: bool,
    pub spans: bool,
    pub table_bits: u32,
}

impl Default for Groups {
    fn default() -> Self {
        Self::all(true)
    }
}

impl Groups {
    /// Every group on, or every group off.
    pub fn all(on: bool) -> Self {
        let [costs, bytes, orders, words, errors, recency, counts, spread, spans] = [on; 9];
        Self { costs, bytes, orders, words, errors, recency, counts, spread, spans, table_bits: 20 }
    }

    /// The inputs of the groups that are on.
    pub fn features(&self) -> Features {
        use Atom::{Byte1, Byte2, Byte3, PreviousWord, Word};
        use Source::{Cost, Miss, Surprise};
        // Source, rows remembered, gain.
        let means = [
            (Miss, 1.0, 2.0),
            (Cost, 1.0, 4.0),
            (Cost, 4.0, 8.0),
            (Cost, 16.0, 8.0),
            (Cost, 128.0, 8.0),
            (Cost, 2048.0, 8.0),
            (Surprise, 4.0, 4.0),
            (Surprise, 16.0, 8.0),
            (Surprise, 128.0, 24.0),
            (Surprise, 2048.0, 100.0),
        ];
        // Group, key, and whether it has errors and recency; all have counts.
        let tables: [(bool, &[Atom], bool, bool); _] = [
            (self.orders, &[Byte1], true, true),
            (self.orders, &[Byte1, Byte2], true, true),
            (self.words, &[Word], true, true),
            (self.orders, &[], true, false),
            (self.words, &[PreviousWord], true, false),
            (self.words, &[Word, PreviousWord], true, false),
            (self.orders, &[Byte1, Byte2, Byte3], false, false),
        ];
        let means = means.into_iter().filter(|_| self.costs);
        let tables = tables.into_iter().filter(|table| table.0).map(|(_, key, errors, recency)| Table {
            key: key.iter().copied().collect(),
            errors: errors && self.errors,
            recency: recency && self.recency,
            counts: self.counts,
        });
        Features {
            means: means.map(|(source, rows, gain)| Mean { source, rate: 1.0 / rows, gain }).collect(),
            byte_inputs: self.bytes,
            tables: tables.filter(|table| table.columns() > 0).collect(),
            table_bits: self.table_bits,
            spread: self.spread,
            spans: self.spans,
        }
    }
}
