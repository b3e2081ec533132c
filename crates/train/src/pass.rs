//! The feature pass: the runtime's inputs over a block, written down as tiles. An engine can
//! therefore start at any sequence with the inputs that a decoder would have there.

use std::borrow::Cow;

use mixtrain_data::Block;
use mixtrain_data::trace::spell;
use mixtrain_runtime::inputs::recording::{Inputs, Recording, Rows};
use mixtrain_runtime::spec::{Binding, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result};

use crate::sequences::sequences;
use crate::tile::{TILE_ROWS, TileShape};

/// Words between two writes, unless a sequence has more.
const CHUNK_WORDS: usize = 1 << 16;

/// The coded rows of one sequence.
#[derive(Default)]
struct SequenceRows {
    bits: ProbabilityBits,
    numbers: Vec<usize>,
    stored: Vec<i8>,
    final_p: Vec<Probability>,
    labels: Vec<u8>,
}

impl SequenceRows {
    /// Takes these rows of a block, and numbers them from `first`.
    fn gather(&mut self, block: &Block, binding: &mut Binding, first: usize, rows: impl Iterator<Item = usize>) {
        self.numbers.clear();
        self.stored.clear();
        self.final_p.clear();
        self.labels.clear();
        self.numbers.extend(rows.map(|row| row - first));
        for run in self.numbers.chunk_by(|row, next| row + 1 == *next) {
            let rows = first + run[0]..first + run[0] + run.len();
            binding.extend(block.stored(rows.clone()), &mut self.stored);
            self.final_p.extend(block.probabilities(rows.clone()).map(|p| p.rounded(self.bits)));
            self.labels.extend_from_slice(&block.labels()[rows]);
        }
    }

    #[inline(always)]
    fn tiles(&self) -> impl Iterator<Item = Rows<'_>> {
        let stored = self.stored.chunks(TILE_ROWS * self.stored.len() / self.numbers.len());
        let known = self.final_p.chunks(TILE_ROWS).zip(self.labels.chunks(TILE_ROWS));
        let parts = self.numbers.chunks(TILE_ROWS).zip(stored).zip(known);
        parts.map(|((numbers, stored), (final_p, labels))| Rows { numbers, stored, final_p, labels })
    }
}

/// Fills a tile of zeros.
#[inline(always)]
fn put(words: &mut [u32], shape: &TileShape, recording: &mut Recording, rows: &Rows) {
    let TileShape { means, counts, context, partial, last, labels, reference, words: end, .. } = *shape;
    words[0] = rows.numbers.len() as u32;
    let spans = [
        means..counts,
        counts..context,
        context..partial,
        partial..last,
        last..labels,
        labels..reference,
        reference..end,
    ];
    let [means, counts, context, partial, last, labels, reference] =
        words.get_disjoint_mut(spans).expect("the parts of a tile follow one another");
    use bytemuck::cast_slice_mut as cast;
    cast(labels)[..rows.labels.len()].copy_from_slice(rows.labels);
    reference.iter_mut().zip(rows.final_p).for_each(|(word, &p)| *word = p.logit().to_bits());
    let (means, counts, context, partial, last) = (cast(means), cast(counts), cast(context), cast(partial), cast(last));
    recording.read(rows, Inputs { means, counts, context, partial, last });
}

/// Hands a block's tiles to `write`, in order.
pub fn run(
    recording: &mut Recording,
    spec: &Spec,
    block: &Block,
    progress: &dyn Progress,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let shape = TileShape::new(&spec.shape());
    let mut binding = Binding::new(spec, block.columns(), block.has_text()).at(block.folder())?;
    // Rows that spell no text are still counted off in eights, and no input reads what those make.
    let text = if block.has_text() { Cow::from(block.text()) } else { spell(block.labels()).collect() };
    let mut words = Vec::new();
    let mut rows = SequenceRows { bits: spec.probability_bits, ..SequenceRows::default() };
    let mut sequences = sequences(block, spec).into_iter();
    let mut reported = 0;
    for first in (0..block.rows()).step_by(8 * spec.reset_bytes) {
        let end = block.rows().min(first + 8 * spec.reset_bytes);
        let (earlier, bytes) = text.split_at(block.context().len() + first / 8);
        recording.start(earlier, &bytes[..(end - first).div_ceil(8)]);
        let mut coded = (first..end).filter(|&row| !block.is_skipped(row)).peekable();
        while let Some(&row) = coded.peek() {
            if words.is_empty() && progress.interrupted() {
                return Err(Error::new(block.folder(), "interrupted while preparing features"));
            }
            let sequence = sequences.next().expect("every coded row is in a sequence");
            rows.gather(block, &mut binding, first, coded.by_ref().take(sequence.rows.into()));
            let start = words.len();
            words.resize(start + shape.sequence_words(), 0);
            Isa::best().run(
                #[inline(always)]
                || {
                    for (words, rows) in words[start..].chunks_exact_mut(shape.words).zip(rows.tiles()) {
                        put(words, &shape, recording, &rows);
                    }
                },
            );
            // Another region's rows still move the tables and the running means.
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
