//! The feature pass: the runtime's own history over a block, written down as tiles. An engine can
//! therefore start at any sequence with the inputs that a decoder would have there.

use mixtrain_data::Block;
use mixtrain_runtime::inputs::History;
use mixtrain_runtime::spec::{Binding, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Error, Result};

use crate::tile::{TILE_ROWS, TileShape};

/// Rows between two writes.
const CHUNK_ROWS: usize = 4096;

/// Adds the observed row to the last sequence in `words`, or starts a new one.
#[inline(always)]
fn put(words: &mut Vec<u32>, shape: &TileShape, history: &History, label: u8, final_p: u16) {
    let (tile, row) = (history.sequence_row() / TILE_ROWS, history.sequence_row() % TILE_ROWS);
    if history.sequence_row() == 0 {
        words.resize(words.len() + shape.sequence_words(), 0);
    }
    let start = words.len() - (shape.tiles - tile) * shape.words;
    let words = &mut words[start..start + shape.words];
    words[0] = row as u32 + 1;
    if row == 0 {
        words[shape.means..shape.counts].copy_from_slice(bytemuck::cast_slice(history.means()));
    }
    if let Some(stored) = bytemuck::cast_slice_mut(&mut words[shape.final_p..]).get_mut(row) {
        *stored = final_p;
    }
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
    for (part, values) in [(shape.counts, history.counts()), (shape.context, history.columns())] {
        bytes[4 * part + row * values.len()..][..values.len()].copy_from_slice(bytemuck::cast_slice(values));
    }
    for (part, byte) in [(shape.partial, history.partial()), (shape.last, history.last_byte()), (shape.labels, label)] {
        bytes[4 * part + row] = byte;
    }
}

/// Hands a block's tiles to `write`, in order.
pub fn run(
    history: &mut History,
    spec: &Spec,
    block: &Block,
    progress: &dyn Progress,
    mut write: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (shape, mut binding) = (TileShape::new(&spec.shape()), Binding::new(spec, block.columns()).at(block.folder())?);
    let (mut words, final_p, labels) = (Vec::new(), block.final_p(), block.labels());
    history.prime(block.context());
    for start in (0..block.rows()).step_by(CHUNK_ROWS) {
        if progress.interrupted() {
            return Err(Error::new(block.folder(), "interrupted while preparing features"));
        }
        let rows = start..block.rows().min(start + CHUNK_ROWS);
        let stored = block.stored(rows.clone()).chunks_exact(block.columns().len());
        Isa::best().run(
            #[inline(always)]
            || {
                for (row, stored) in rows.clone().zip(stored) {
                    if block.is_skipped(row) {
                        history.skip(labels[row] == 1);
                    } else {
                        history.observe(binding.counts(stored), final_p[row]);
                        put(&mut words, &shape, history, labels[row], final_p[row]);
                        history.record(labels[row] == 1);
                    }
                }
            },
        );
        // The last sequence may still grow.
        let finished = words.len().saturating_sub(shape.sequence_words());
        write(bytemuck::cast_slice(&words[..finished]))?;
        words.drain(..finished);
        progress.advance(rows.len() as u64);
    }
    write(bytemuck::cast_slice(&words))
}
