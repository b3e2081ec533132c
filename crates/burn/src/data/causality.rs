//! The test that a model reads nothing which a decoder would lack.
//!
//! A row's bit is in its label, in the later rows of its sequence, and in whichever sequence of the batch comes next in
//! the stream. Each of those is changed in turn, and the outputs that must not know of the change must not move.

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::Dataset;
use burn::tensor::{Device, Tensor};
use mixtrain_support::{ModuleFault, Result};
use mixtrain_train::random::Random;

use super::batch::{Batch, SequenceBatcher};
use super::sequence::{Part, Sequence};
use super::sequences::Sequences;

/// Sequences in a batch of the test.
const PROBES: usize = 32;
/// A logit that changes by less than this share of its size, or of 1, differs only by rounding.
const TOLERANCE: f32 = 1e-5;

/// A model's forward pass, and the device that its batches must be on.
pub struct Forward<'a> {
    /// From a batch to each row's logit of a 1.
    pub pass: &'a dyn Fn(&Batch) -> Tensor<2>,
    /// Where the model is.
    pub device: Device,
}

impl Forward<'_> {
    /// The logits of some sequences, row after row and padding included.
    pub fn logits(&self, items: Vec<Sequence>) -> Result<Vec<f32>, ModuleFault> {
        let batch = SequenceBatcher.batch(items, &self.device);
        let logits = (self.pass)(&batch);
        if logits.dims() != batch.labels.dims() {
            return Err(ModuleFault::Shape { found: logits.dims(), expected: batch.labels.dims() });
        }
        let data = logits.try_into_data().map_err(|error| ModuleFault::Unreadable(error.to_string()))?;
        let logits: Vec<f32> = data.iter().collect();
        if logits.iter().any(|logit| logit.is_nan()) { Err(ModuleFault::NotANumber) } else { Ok(logits) }
    }
}

/// The first place at which two runs of logits differ.
fn first_moved(before: &[f32], after: &[f32]) -> Option<usize> {
    before.iter().zip(after).position(|(before, after)| (before - after).abs() > TOLERANCE * before.abs().max(1.0))
}

/// Overwrites a sequence's rows from `first` on with random rows of `donors`.
fn replace_rows(sequence: &mut Sequence, first: usize, donors: &[Sequence], random: &mut Random) {
    for row in first..sequence.padded_rows() {
        let donor = &donors[random.below(donors.len())];
        sequence.row_mut(row).copy_from_slice(donor.row(random.below(donor.rows)));
    }
}

/// Refuses a model whose output for a row moves with anything that comes after that row in the stream.
/// The data set must have a sequence.
pub fn check_causality(forward: &Forward, data: &Sequences) -> Result<(), ModuleFault> {
    let rows = data.sequence_rows();
    let mut random = Random::new(0, 0);
    let items: Vec<Sequence> = (0..PROBES).map(|_| data.item(random.below(data.len()))).collect();
    let before = forward.logits(items.clone())?;
    if first_moved(&before, &forward.logits(items.clone())?).is_some() {
        return Err(ModuleFault::Unsteady);
    }
    // Any two indices differ in some bit, so each sequence is kept at least once while each other one is changed.
    for (bit, kept_value) in (0..PROBES.ilog2()).flat_map(|bit| [(bit, 0), (bit, 1)]) {
        let is_kept = |at: &usize| at >> bit & 1 == kept_value;
        let mut changed = items.clone();
        (0..PROBES).filter(|at| !is_kept(at)).for_each(|at| replace_rows(&mut changed[at], 0, &items, &mut random));
        let after = forward.logits(changed)?;
        let has_moved = |at: usize| first_moved(&before[at * rows..][..rows], &after[at * rows..]).is_some();
        if (0..PROBES).filter(is_kept).any(has_moved) {
            return Err(ModuleFault::ReadsOtherSequences);
        }
    }
    // Every row is the last unchanged one in at least two sequences.
    let cuts: Vec<usize> = (0..(2 * rows).next_multiple_of(PROBES)).map(|at| at % rows).collect();
    let label = data.widths().span(Part::Label).start;
    for cuts in cuts.chunks(PROBES) {
        let mut changed = items.clone();
        for (sequence, &cut) in changed.iter_mut().zip(cuts) {
            replace_rows(sequence, cut + 1, &items, &mut random);
            sequence.row_mut(cut)[label] = 1.0 - sequence.row(cut)[label];
        }
        let after = forward.logits(changed)?;
        let moved = |(at, &cut): (usize, &usize)| first_moved(&before[at * rows..][..=cut], &after[at * rows..]);
        if let Some(row) = cuts.iter().enumerate().find_map(moved) {
            return Err(ModuleFault::ReadsAhead { row });
        }
    }
    Ok(())
}
