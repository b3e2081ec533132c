//! Blocks with their tiles, and the numbering of their sequences.

use memmap2::Mmap;
use mixtrain_data::Block;
use mixtrain_runtime::spec::Spec;
use mixtrain_runtime::vector::math::probability;

use crate::tile::{TILE_ROWS, TileShape};

/// The coded rows in each sequence of a block. A sequence ends when it is full, at a reset, and with the block.
pub fn sequence_lengths(block: &Block, spec: &Spec) -> Vec<u16> {
    let (period, most) = (8 * spec.reset_bytes, spec.sequence_rows);
    let coded =
        (0..block.rows()).step_by(period).map(|start| block.coded_rows(start..block.rows().min(start + period)));
    coded.flat_map(|rows| (0..rows).step_by(most).map(move |done| most.min(rows - done) as u16)).collect()
}

/// A block that is ready for an engine.
pub struct Prepared {
    /// The block.
    pub block: Block,
    tiles: Mmap,
    shape: TileShape,
    lengths: Vec<u16>,
}

impl Prepared {
    pub(crate) fn new(block: Block, tiles: Mmap, spec: &Spec) -> Self {
        Self { lengths: sequence_lengths(&block, spec), block, tiles, shape: TileShape::new(&spec.shape()) }
    }

    /// Its sequences.
    pub fn sequences(&self) -> usize {
        self.lengths.len()
    }

    /// The tiles of all of them.
    pub fn words(&self) -> &[u32] {
        &bytemuck::cast_slice(&self.tiles)[..self.sequences() * self.shape.sequence_words()]
    }

    /// A probability for each row of the block, from a logit for each row of its tiles. Skipped rows keep the compressor's.
    pub fn unpad(&self, padded: &[f32]) -> Vec<u16> {
        let sequences = padded.chunks(self.shape.tiles * TILE_ROWS).zip(&self.lengths);
        let coded = sequences.flat_map(|(rows, &length)| &rows[..length.into()]);
        self.block.with_skipped_rows(coded.map(|&logit| probability(logit)).collect())
    }
}

/// The sequences of some blocks, numbered from the first block's first.
pub struct Corpus {
    blocks: Vec<Prepared>,
    /// The number of each block's first sequence, and then of all.
    starts: Vec<usize>,
}

impl Corpus {
    /// The blocks in this order.
    pub fn new(blocks: Vec<Prepared>) -> Self {
        let mut starts = vec![0];
        blocks.iter().for_each(|block| starts.push(starts[starts.len() - 1] + block.sequences()));
        Self { blocks, starts }
    }

    /// Its blocks.
    pub fn blocks(&self) -> &[Prepared] {
        &self.blocks
    }

    /// Its sequences.
    pub fn sequences(&self) -> usize {
        self.starts[self.blocks.len()]
    }

    fn locate(&self, id: u32) -> (&Prepared, usize) {
        let block = self.starts.partition_point(|&start| start <= id as usize) - 1;
        (&self.blocks[block], id as usize - self.starts[block])
    }

    /// The tiles of a sequence.
    pub fn sequence(&self, id: u32) -> &[u32] {
        let (block, index) = self.locate(id);
        &block.words()[index * block.shape.sequence_words()..][..block.shape.sequence_words()]
    }

    /// The coded rows in some sequences.
    pub fn rows(&self, ids: &[u32]) -> usize {
        ids.iter().map(|&id| self.locate(id)).map(|(block, index)| usize::from(block.lengths[index])).sum()
    }
}
