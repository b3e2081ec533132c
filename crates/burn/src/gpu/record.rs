//! A sequence as the device holds it.
//!
//! ```text
//! words   experts (int8, four to a word) | final_p (two) | labels (four) | prepared record | rows
//! ```
//!
//! A short sequence is filled up with zeros.

use mixtrain_runtime::layout::{Layout, SEQUENCE_ROWS};
use rayon::prelude::*;

use crate::prepared::Corpus;

/// The word at which each part starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecordShape {
    pub final_p: usize,
    pub labels: usize,
    pub means: usize,
    pub context: usize,
    pub words: usize,
}

impl RecordShape {
    pub fn new(layout: &Layout) -> Self {
        let final_p = SEQUENCE_ROWS * layout.stored_columns / 4;
        let labels = final_p + SEQUENCE_ROWS / 2;
        let means = labels + SEQUENCE_ROWS / 4;
        Self {
            final_p,
            labels,
            means,
            context: means + layout.state_words(),
            words: means + layout.prepared_bytes() / 4 + 1,
        }
    }

    /// The records of some sequences.
    pub fn pack(&self, corpus: Corpus, ids: &[u32]) -> Vec<u32> {
        let mut words = vec![0; ids.len() * self.words];
        words.par_chunks_mut(self.words).zip(ids).with_min_len(64).for_each(|(record, &id)| {
            let sequence = corpus.sequence(id);
            let mut put = |at: usize, bytes: &[u8]| {
                bytemuck::cast_slice_mut(&mut record[at..])[..bytes.len()].copy_from_slice(bytes)
            };
            put(0, bytemuck::cast_slice(sequence.experts));
            put(self.final_p, bytemuck::cast_slice(sequence.final_p));
            put(self.labels, sequence.labels);
            put(self.means, bytemuck::cast_slice(sequence.prepared));
            record[self.words - 1] = sequence.labels.len() as u32;
        });
        words
    }
}
