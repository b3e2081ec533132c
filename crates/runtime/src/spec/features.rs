//! A model's groups of inputs.

use std::collections::BTreeSet;

use mixtrain_support::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::groups::GroupSwitches;
use super::{StreamKind, is_default};
use crate::vector::lanes::LANES;

/// The quantity that a running mean averages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The reference's cost.
    Cost,
    /// The reference's cost less its entropy.
    Surprise,
    /// 1 when the less likely bit came.
    Miss,
}

/// A running mean over earlier rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mean {
    pub source: Source,
    /// The weight of the newest row in the exponential average.
    pub rate: f32,
    /// The factor on the mean before it is squashed into an input.
    pub gain: f32,
}

/// A part of a context. Every context also has the finished bits of the current byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Atom {
    /// The last byte. `ByteN` is the Nth from last.
    Byte1,
    Byte2,
    Byte3,
    /// The letters of the current word so far.
    Word,
    PreviousWord,
    /// The word before the previous one.
    ThirdWord,
    Byte4,
    Byte5,
    Byte6,
}

impl Atom {
    /// How many there are. Their order is part of every context's hash, so a new one goes last.
    pub const COUNT: usize = Self::Byte6 as usize + 1;

    /// Whether it depends on which bytes are letters.
    pub fn is_word(self) -> bool {
        matches!(self, Self::Word | Self::PreviousWord | Self::ThirdWord)
    }
}

/// A hash table of statistics for one kind of context, and which of its columns the model reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// The parts of the context that the text gives.
    pub key: BTreeSet<Atom>,
    /// The names of the context columns that give the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_columns: Vec<String>,
    /// Three columns: the reference's slow and fast error there, and the evidence for them.
    pub errors: bool,
    /// Three columns: the reference's recent error in this context, the time since the context last occurred, and the
    /// change in the reference's logit since then.
    pub recency: bool,
    /// Four columns: the odds of the bits seen in this context, those odds against the reference, and when each bit
    /// value last came.
    pub counts: bool,
}

impl Table {
    /// For each of a context's ten columns, its place in [`Self::kinds`].
    pub const KINDS: [usize; 10] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 2];

    pub fn kinds(&self) -> [bool; 3] {
        [self.errors, self.recency, self.counts]
    }

    pub fn columns(&self) -> usize {
        Self::KINDS.into_iter().filter(|&kind| self.kinds()[kind]).count()
    }
}

/// A model's inputs besides the leads (each expert's logit less the reference) and the reference's confidence.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Features {
    pub means: Vec<Mean>,
    /// The bit's place, the bits before it in its byte, and the last byte.
    pub byte_inputs: bool,
    /// The contexts. Those whose keys have a column come last.
    pub tables: Vec<Table>,
    /// All contexts share `2^table_bits` slots of 64 bytes.
    pub table_bits: u32,
    #[serde(flatten)]
    pub groups: GroupSwitches,
    /// The first and last byte of each range that words are made of.
    pub letters: Vec<[u8; 2]>,
    /// The expert that differs most in kind from the others, such as cmix's LSTM.
    pub specialist: Option<String>,
    /// Whether each side column is also an input times the reference's sign.
    #[serde(rename = "turns_sides", default, skip_serializing_if = "is_default")]
    pub has_signed_sides: bool,
    /// Whether the rows are only some of a stream's bits, so that they spell no text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_text: bool,
    /// Eight inputs from the column of the bit's place, which stand in for `byte_inputs` without the text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub place_inputs: bool,
}

impl Features {
    /// cmix's dictionary lowers the case of words, and spells common ones in bytes over 127.
    pub const CMIX_LETTERS: [[u8; 2]; 2] = [[b'a', b'z'], [128, 255]];
    /// Most contexts: they are read side by side, in one vector.
    pub const MAX_TABLES: usize = LANES;
    /// Most running means, for the same reason.
    const MAX_MEANS: usize = LANES;

    /// The int8 context columns of a row: the tables' (a column of each context, then the next
    /// column), then the groups'. The side columns follow them.
    pub fn context_columns(&self) -> usize {
        self.tables.iter().map(Table::columns).sum::<usize>()
            + self.groups.active().map(|group| group.columns).sum::<usize>()
    }

    /// How many contexts follow from the text alone.
    pub fn text_tables(&self) -> usize {
        self.tables.iter().take_while(|table| table.key_columns.is_empty()).count()
    }

    /// The kind of stream that the model was made for.
    pub fn stream_kind(&self) -> StreamKind {
        if self.lacks_text { StreamKind::Rows } else { StreamKind::Text }
    }

    /// Whether the rows must be all the bits of a stream.
    pub fn needs_text(&self) -> bool {
        let reads_text = self.groups.active().any(|group| group.needs_text);
        !self.lacks_text && (self.byte_inputs || reads_text || !self.tables.is_empty())
    }

    /// For each of [`Table::kinds`], the contexts that have it.
    pub fn holders(&self) -> [Vec<usize>; 3] {
        [0, 1, 2].map(|kind| (0..self.tables.len()).filter(|&table| self.tables[table].kinds()[kind]).collect())
    }

    /// Whether the contexts that have each kind of column come before those that lack it, so that whole vectors can be
    /// copied.
    pub fn holders_come_first(&self) -> bool {
        self.holders().iter().all(|own| own.iter().copied().eq(0..own.len()))
    }

    /// A bit for each byte, set for the letters.
    pub fn letter_bits(&self) -> [u32; 8] {
        let mut bits = [0; 8];
        for byte in self.letters.iter().flat_map(|&[first, last]| first..=last) {
            bits[usize::from(byte / 32)] |= 1 << (byte % 32);
        }
        bits
    }

    /// The slots that the contexts share.
    pub fn slots(&self) -> usize {
        if self.tables.is_empty() { 1 } else { 1 << self.table_bits }
    }

    pub fn check(&self) -> Result<()> {
        let bits = self.table_bits;
        ensure!((8..=24).contains(&bits), "table_bits is {bits}, outside the limits of 8 to 24");
        let tables = self.tables.len();
        ensure!(tables <= Self::MAX_TABLES, "contexts has {tables} entries, over the limit of {}", Self::MAX_TABLES);
        let is_ordered = self.tables[self.text_tables()..].iter().all(|table| !table.key_columns.is_empty());
        ensure!(is_ordered, "the contexts whose keys have a column must come last");
        let is_sound = |mean: &Mean| (1e-6..=1.0).contains(&mean.rate) && (1e-3..=1e4).contains(&mean.gain);
        let are_sound = self.means.len() <= Self::MAX_MEANS && self.means.iter().all(is_sound);
        ensure!(are_sound, "its running means are out of bounds");
        Ok(())
    }
}
