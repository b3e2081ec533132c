//! The feature pass: the runtime's inputs over a block, written down as tiles. An engine can
//! therefore start at any sequence with the inputs that a decoder would have there.

use std::borrow::Cow;

use mixtrain_data::trace::spell;
use mixtrain_runtime::inputs::experts::Experts;
use mixtrain_runtime::spec::{ReferenceKind, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::progress::Progress;
use mixtrain_support::{Error, Result};

use crate::plan::{FeaturePlan, binding};
use crate::recording::Recording;
use crate::tile::{TILE_ROWS, TileShape};

/// Tiles are written once at least this many 32-bit words of them have gathered.
const CHUNK_WORDS: usize = 1 << 16;

/// Hands a block's tiles to `write`, in order.
pub fn run(
    recording: &mut Recording,
    spec: &Spec,
    plan: &FeaturePlan,
    progress: &dyn Progress,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let shape = TileShape::new(&spec.shape());
    let block = &plan.block;
    let mut binding = binding(block, spec)?;
    // The mean of the gated columns is quicker to find in the recording's batches than a row at a time.
    let mut experts = (spec.reference() != ReferenceKind::Mean).then(|| Experts::new(spec));
    // Without text, eight labels still make a placeholder byte, which keeps positions right. No input reads it.
    let text = if block.kind().is_text() { Cow::from(block.text()) } else { spell(block.labels()).collect() };
    let mut words = Vec::new();
    let mut numbers = Vec::new();
    let mut stored = Vec::new();
    let mut sequences = plan.sequences.iter();
    let mut reported = 0;
    for first in (0..block.rows()).step_by(8 * spec.reset_bytes) {
        let end = block.rows().min(first + 8 * spec.reset_bytes);
        let (earlier, bytes) = text.split_at(block.context().len() + first / 8);
        recording.start(earlier, &bytes[..(end - first).div_ceil(8)]);
        let mut coded = plan.network_rows(first..end).peekable();
        while let Some(&row) = coded.peek() {
            if words.is_empty() && progress.interrupted() {
                return Err(Error::interruption(block.folder(), "preparing features"));
            }
            let sequence = sequences.next().expect("every row of the network is in a sequence");
            numbers.clear();
            numbers.extend(coded.by_ref().take(sequence.rows.into()));
            let start = words.len();
            words.resize(start + shape.sequence_words(), 0);
            for (words, numbers) in words[start..].chunks_exact_mut(shape.words).zip(numbers.chunks(TILE_ROWS)) {
                stored.clear();
                for run in numbers.chunk_by(|row, next| row + 1 == *next) {
                    match binding.is_identity() {
                        true => stored.extend_from_slice(block.stored(run[0]..run[0] + run.len())),
                        false => {
                            run.iter().for_each(|&row| stored.extend_from_slice(block.model_row(row, &mut binding)))
                        }
                    }
                }
                let tile = shape.write(words, numbers.len());
                let labels = block.labels();
                tile.labels.iter_mut().zip(numbers).for_each(|(label, &row)| *label = labels[row]);
                tile.numbers.iter_mut().zip(numbers).for_each(|(number, &row)| *number = row as u32);
                Isa::best().run(
                    #[inline(always)]
                    || {
                        if let Some(experts) = &mut experts {
                            let rows = numbers.iter().zip(stored.chunks(stored.len() / numbers.len()));
                            for (logit, (&row, stored)) in tile.reference.iter_mut().zip(rows) {
                                let final_p = block.probability(row).rounded(spec.probability_bits);
                                let estimate = experts.estimate(stored, final_p);
                                *logit = estimate.sign * estimate.margin;
                            }
                        }
                        recording.read(numbers.iter().map(|row| row - first), &stored, tile);
                    },
                );
            }
            // Another region's rows had to update the tables and the running means, but their tiles are not kept.
            if !sequence.is_wanted {
                words.truncate(start);
            }
            if words.len() >= CHUNK_WORDS {
                write(bytemuck::cast_slice(&words))?;
                words.clear();
                progress.advance((row - std::mem::replace(&mut reported, row)) as u64);
            }
        }
    }
    progress.advance((block.rows() - reported) as u64);
    write(bytemuck::cast_slice(&words))
}
