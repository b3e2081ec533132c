//! The feature pass: the runtime's inputs over a block, written down as tiles. An engine can
//! therefore start at any sequence with the inputs that a decoder would have there.

use std::borrow::Cow;

use crate::recording::{Inputs, Recording, Rows};
use mixtrain_data::Block;
use mixtrain_data::trace::spell;
use mixtrain_runtime::inputs::experts::Experts;
use mixtrain_runtime::spec::{Binding, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::progress::Progress;
use mixtrain_support::{Error, Result};

use crate::plan::{Plan, binding};
use crate::tile::{TILE_ROWS, TileShape};

/// Words between two writes, unless a sequence has more.
const CHUNK_WORDS: usize = 1 << 16;

/// The rows of one sequence.
#[derive(Default)]
struct SequenceRows {
    numbers: Vec<usize>,
    stored: Vec<i8>,
    references: Vec<f32>,
    labels: Vec<u8>,
}

impl SequenceRows {
    /// Takes these rows of a block, and numbers them from `first`.
    fn gather(&mut self, block: &Block, binding: &mut Binding, first: usize, rows: impl Iterator<Item = usize>) {
        self.numbers.clear();
        self.stored.clear();
        self.labels.clear();
        self.numbers.extend(rows.map(|row| row - first));
        for run in self.numbers.chunk_by(|row, next| row + 1 == *next) {
            let rows = first + run[0]..first + run[0] + run.len();
            binding.extend(block.stored(rows.clone()), &mut self.stored);
            self.labels.extend_from_slice(&block.labels()[rows]);
        }
    }

    /// Finds the logit of each row's reference, if an engine must be given it.
    #[inline(always)]
    fn estimate(&mut self, block: &Block, spec: &Spec, first: usize, experts: Option<&mut Experts>) {
        self.references.resize(self.numbers.len(), 0.0);
        let Some(experts) = experts else { return };
        let rows = self.numbers.iter().zip(self.stored.chunks(self.stored.len() / self.numbers.len()));
        for (logit, (number, stored)) in self.references.iter_mut().zip(rows) {
            let estimate = experts.estimate(stored, block.probability(first + number).rounded(spec.probability_bits));
            *logit = estimate.sign * estimate.margin;
        }
    }

    #[inline(always)]
    fn tiles(&self) -> impl Iterator<Item = Rows<'_>> {
        let stored = self.stored.chunks(TILE_ROWS * self.stored.len() / self.numbers.len());
        let known = self.references.chunks(TILE_ROWS).zip(self.labels.chunks(TILE_ROWS));
        let parts = self.numbers.chunks(TILE_ROWS).zip(stored).zip(known);
        parts.map(|((numbers, stored), (references, labels))| Rows { numbers, stored, references, labels })
    }
}

/// Fills a tile of zeros with rows that are numbered from `first`.
#[inline(always)]
fn put(words: &mut [u32], shape: &TileShape, recording: &mut Recording, rows: &Rows, first: usize) {
    let TileShape { means, counts, context, partial, last, labels, reference, numbers, words: end, .. } = *shape;
    words[0] = rows.numbers.len() as u32;
    let spans = [
        means..counts,
        counts..context,
        context..partial,
        partial..last,
        last..labels,
        labels..reference,
        reference..numbers,
        numbers..end,
    ];
    let [means, counts, context, partial, last, labels, reference, numbers] =
        words.get_disjoint_mut(spans).expect("the parts of a tile follow one another");
    use bytemuck::cast_slice_mut as cast;
    cast(labels)[..rows.labels.len()].copy_from_slice(rows.labels);
    reference.iter_mut().zip(rows.references).for_each(|(word, logit)| *word = logit.to_bits());
    numbers.iter_mut().zip(rows.numbers).for_each(|(word, number)| *word = (first + number) as u32);
    let means = cast(means);
    let counts = cast(counts);
    let context = cast(context);
    let partial = cast(partial);
    let last = cast(last);
    recording.read(rows, Inputs { means, counts, context, partial, last });
}

/// Hands a block's tiles to `write`, in order.
pub fn run(
    recording: &mut Recording,
    spec: &Spec,
    plan: &Plan,
    progress: &dyn Progress,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let shape = TileShape::new(&spec.shape());
    let block = &plan.block;
    let mut binding = binding(block, spec)?;
    let mut experts = spec.shape().has_given_reference().then(|| Experts::new(spec));
    // Rows that spell no text are still counted off in eights, and no input reads what those make.
    let text = if block.has_text() { Cow::from(block.text()) } else { spell(block.labels()).collect() };
    let mut words = Vec::new();
    let mut rows = SequenceRows::default();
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
            rows.gather(block, &mut binding, first, coded.by_ref().take(sequence.rows.into()));
            let start = words.len();
            words.resize(start + shape.sequence_words(), 0);
            Isa::best().run(
                #[inline(always)]
                || {
                    rows.estimate(block, spec, first, experts.as_mut());
                    for (words, rows) in words[start..].chunks_exact_mut(shape.words).zip(rows.tiles()) {
                        put(words, &shape, recording, &rows, first);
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
