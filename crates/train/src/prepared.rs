//! The feature pass, and a block together with what that pass made of it.
//!
//! Each 64-row sequence has one record: the running means before it as f32, the last byte as a u32,
//! then its rows' int8 context columns. An engine can therefore start at any sequence with the
//! features that a decoder would have there.

use memmap2::Mmap;
use mixtrain_data::files::Replacement;
use mixtrain_data::progress::Progress;
use mixtrain_data::{Block, Error, Result};
use mixtrain_runtime::history::History;
use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::layout::{Layout, SEQUENCE_ROWS};
use mixtrain_simd::Sequence;

/// A block that is ready for an engine.
pub struct Prepared {
    /// The block.
    pub block: Block,
    records: Mmap,
    record_words: usize,
}

impl Prepared {
    pub(crate) fn new(block: Block, records: Mmap, layout: &Layout) -> Self {
        Self { block, records, record_words: layout.prepared_bytes() / 4 }
    }

    pub(crate) fn sequences(&self) -> usize {
        self.block.rows().div_ceil(SEQUENCE_ROWS)
    }

    pub(crate) fn sequence(&self, index: usize) -> Sequence<'_> {
        let rows = index * SEQUENCE_ROWS..self.block.rows().min((index + 1) * SEQUENCE_ROWS);
        Sequence {
            experts: self.block.stored(rows.clone()),
            final_p: &self.block.final_p()[rows.clone()],
            labels: &self.block.labels()[rows],
            prepared: &bytemuck::cast_slice(&self.records)[index * self.record_words..][..self.record_words],
        }
    }
}

/// The sequences of some blocks of one length, numbered from the first block's first.
#[derive(Clone, Copy)]
pub struct Corpus<'a>(pub &'a [Prepared]);

impl<'a> Corpus<'a> {
    pub fn sequences(&self) -> usize {
        self.0.len() * self.0[0].sequences()
    }

    pub fn sequence(&self, id: u32) -> Sequence<'a> {
        let per_block = self.0[0].sequences();
        self.0[id as usize / per_block].sequence(id as usize % per_block)
    }

    /// The rows in some sequences: a block's last may be short.
    pub fn rows(&self, ids: &[u32]) -> usize {
        let (per_block, rows) = (self.0[0].sequences() as u32, self.0[0].block.rows());
        let short = ids.iter().filter(|&&id| id % per_block == per_block - 1).count();
        ids.len() * SEQUENCE_ROWS - short * (rows.next_multiple_of(SEQUENCE_ROWS) - rows)
    }
}

/// Runs the feature pass over a block.
pub fn write(
    history: &mut History,
    layout: &Layout,
    block: &Block,
    out: &mut Replacement,
    progress: &dyn Progress,
) -> Result<()> {
    const CHUNK_ROWS: usize = 64 * SEQUENCE_ROWS;
    let mut records = Vec::new();
    history.prime(block.context());
    for start in (0..block.rows()).step_by(CHUNK_ROWS) {
        if progress.interrupted() {
            return Err(Error::new(block.id().as_ref(), "interrupted while preparing features"));
        }
        let rows = start..block.rows().min(start + CHUNK_ROWS);
        let stored = block.stored(rows.clone()).chunks_exact(layout.stored_columns);
        let (final_p, labels) = (&block.final_p()[rows.clone()], &block.labels()[rows.clone()]);
        records.clear();
        Isa::best().dispatch(
            #[inline(always)]
            || {
                for (row, ((stored, &final_p), &label)) in stored.zip(final_p).zip(labels).enumerate() {
                    history.observe(stored, final_p);
                    if row % SEQUENCE_ROWS == 0 {
                        records.extend_from_slice(bytemuck::cast_slice(history.means()));
                        records.extend_from_slice(&u32::from(history.last_byte()).to_le_bytes());
                    }
                    records.extend_from_slice(bytemuck::cast_slice(history.columns()));
                    history.learn(label == 1);
                }
            },
        );
        records.resize(rows.len().div_ceil(SEQUENCE_ROWS) * layout.prepared_bytes(), 0);
        out.write(&records)?;
        progress.advance(rows.len() as u64);
    }
    Ok(())
}
