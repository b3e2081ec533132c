//! Blocks with their tiles, and the numbering of their sequences.

use std::sync::Arc;

use mixtrain_data::Block;
use mixtrain_runtime::Probability;
use mixtrain_runtime::fallback::Fallback;
use mixtrain_runtime::spec::Spec;
use mixtrain_support::Content;
use rayon::prelude::*;

use crate::front_columns::FrontColumns;
use crate::plan::{FeaturePlan, estimate_rows};
use crate::tile::{TILE_ROWS, TileShape};

/// The tiles of one or more sequences, and the front's columns in their block.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Source<'a> {
    pub words: &'a [u32],
    pub front_columns: &'a FrontColumns,
}

/// A block that is ready for an engine.
pub struct Prepared {
    /// The block.
    pub block: Block,
    /// Which of its rows the tiles have.
    pub plan: FeaturePlan,
    /// What the front reads of it beside the tiles.
    pub front_columns: FrontColumns,
    tiles: Content,
    shape: TileShape,
    /// The rows in each sequence that has tiles.
    lengths: Vec<u16>,
    spec: Arc<Spec>,
}

impl Prepared {
    pub(crate) fn new(plan: FeaturePlan, tiles: Content, spec: &Arc<Spec>) -> Self {
        Self {
            block: plan.block.clone(),
            front_columns: FrontColumns::new(&plan.block, spec),
            lengths: plan.lengths().collect(),
            shape: TileShape::new(&spec.shape()),
            spec: Arc::clone(spec),
            plan,
            tiles,
        }
    }

    /// The number of sequences.
    pub fn sequences(&self) -> usize {
        self.lengths.len()
    }

    /// The tiles of all its sequences.
    pub fn words(&self) -> &[u32] {
        &bytemuck::cast_slice(&self.tiles)[..self.sequences() * self.shape.sequence_words()]
    }

    /// Each of its sequences.
    pub fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        let sequences = self.words().chunks(self.shape.sequence_words());
        sequences.map(|words| Source { words, front_columns: &self.front_columns })
    }

    /// What the coder gets on each row of the block, from a logit for each row of its tiles. A row that is skipped,
    /// or is another region's, keeps the compressor's probability.
    pub fn probabilities(&self, logits: &[f32]) -> Vec<Probability> {
        let block = &self.block;
        let bits = self.spec.probability_bits;
        let padded: Vec<Probability> =
            logits.par_iter().with_min_len(1 << 14).map(|&logit| Probability::of_logit(logit, bits)).collect();
        let mut padded = padded.chunks(self.shape.tiles * TILE_ROWS);
        let mut all: Vec<Probability> = block.probabilities(0..block.rows()).collect();
        self.plan.code_sure_rows(&self.spec, |row, probability| all[row] = probability);
        let mut coded = self.plan.network_rows(0..block.rows());
        let mut is_other_regions = vec![false; block.rows()];
        for sequence in &self.plan.sequences {
            let rows = coded.by_ref().take(sequence.rows.into());
            if sequence.is_wanted {
                let own = padded.next().expect("each wanted sequence has tiles");
                rows.zip(own).for_each(|(row, &own)| all[row] = own);
            } else {
                rows.for_each(|row| is_other_regions[row] = true);
            }
        }
        if let Some(fallback) = Fallback::new(&self.spec) {
            self.fall_back(fallback, &mut all, |&row| !is_other_regions[row]);
        }
        all
    }

    /// Mixes the model's probabilities with their backup's, on the wanted rows.
    fn fall_back(&self, mut fallback: Fallback, all: &mut [Probability], is_wanted: impl Fn(&usize) -> bool) {
        let block = &self.block;
        // With `final_p` as the backup, the experts need not be read again.
        if !fallback.covers_sure_rows() {
            for row in self.plan.network_rows(0..block.rows()).filter(is_wanted) {
                all[row] = fallback.mix(all[row], block.probability(row));
                fallback.update(block.labels()[row] == 1);
            }
            return;
        }
        let mixed = estimate_rows(
            block,
            &self.spec,
            (0..block.rows()).filter(is_wanted),
            #[inline(always)]
            |row, experts, final_p| {
                let backup = fallback.backup(experts, final_p);
                all[row] = fallback.mix(all[row], backup);
                fallback.update(block.labels()[row] == 1);
            },
        );
        mixed.expect("the block was bound when it was planned");
    }
}

/// The sequences of some blocks, numbered from the first block's first.
pub struct Corpus {
    blocks: Vec<Prepared>,
    /// The number of each block's first sequence, and then the total number of sequences.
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

    /// The number of sequences.
    pub fn sequences(&self) -> usize {
        self.starts[self.blocks.len()]
    }

    fn locate(&self, id: u32) -> (&Prepared, usize) {
        let block = self.starts.partition_point(|&start| start <= id as usize) - 1;
        (&self.blocks[block], id as usize - self.starts[block])
    }

    /// One sequence.
    pub fn source(&self, id: u32) -> Source<'_> {
        let (block, index) = self.locate(id);
        let words = &block.words()[index * block.shape.sequence_words()..][..block.shape.sequence_words()];
        Source { words, front_columns: &block.front_columns }
    }

    /// Starts to read some sequences' front columns from the disk. Wide blocks are often larger than memory, and a step
    /// would otherwise wait for each of its sequences in turn.
    pub fn read_ahead(&self, ids: &[u32]) {
        let shape = self.tile_shape();
        if shape.appended_words == shape.words {
            return;
        }
        ids.par_iter().for_each(|&id| {
            let mut numbers = shape.read(self.source(id).words).flat_map(|tile| &tile.numbers[..tile.rows]);
            let first = numbers.next().expect("a sequence has a row");
            let last = numbers.last().unwrap_or(first);
            self.locate(id).0.block.read_ahead(*first as usize..*last as usize + 1);
        });
    }

    /// The shape of the tiles. The corpus must have a block.
    pub fn tile_shape(&self) -> TileShape {
        self.blocks[0].shape
    }

    /// The total number of rows in some sequences.
    pub fn rows(&self, ids: &[u32]) -> usize {
        ids.iter().map(|&id| self.locate(id)).map(|(block, index)| usize::from(block.lengths[index])).sum()
    }
}
