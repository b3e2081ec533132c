//! Which of a block's rows the network sees, and how those fall into sequences.

use std::ops::Range;

use mixtrain_data::Block;
use mixtrain_data::cost::{Cost, row_bits};
use mixtrain_runtime::Probability;
use mixtrain_runtime::inputs::experts::Experts;
use mixtrain_runtime::spec::{Binding, KeyColumn, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{At, Result};
use rayon::prelude::*;

/// Consecutive network rows, through which a recurrent layer carries its state.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// The number of rows.
    pub rows: u16,
    /// False if the block is restricted to another region than these rows'. Only wanted sequences have tiles.
    pub is_wanted: bool,
}

/// A block's sure rows and its sequences, under one model's spec.
pub struct FeaturePlan {
    /// The block.
    pub block: Block,
    /// A bit for each row, set if the row is so predictable that it skips the network. Empty without `sure_logit`.
    sure: Vec<u64>,
    /// What those rows cost.
    pub(crate) sure_cost: Cost,
    /// The sequences. One ends when it is full, at a reset, where the region's column changes, and with the block.
    pub sequences: Vec<Sequence>,
}

/// How a model reads the rows of a block.
pub(crate) fn binding(block: &Block, spec: &Spec) -> Result<Binding> {
    assert_eq!(block.online_logits().is_some(), spec.online.before.is_some(), "the online mixers must run first");
    block.manifest().bind(spec).at(block.folder())
}

/// Computes the experts' estimate for each coded row among `rows`, and calls `visit` with it and the row's `final_p`.
#[inline(always)]
pub(crate) fn estimate_rows(
    block: &Block,
    spec: &Spec,
    rows: impl Iterator<Item = usize>,
    mut visit: impl FnMut(usize, &Experts, Probability),
) -> Result<()> {
    let mut binding = binding(block, spec)?;
    let mut experts = Experts::new(spec);
    Isa::best().run(
        #[inline(always)]
        || {
            for row in rows.filter(|&row| !block.is_skipped(row)) {
                let final_p = block.probability(row).rounded(spec.probability_bits);
                experts.estimate(block.model_row(row, &mut binding), final_p);
                visit(row, &experts, final_p);
            }
        },
    );
    Ok(())
}

impl FeaturePlan {
    /// Divides the rows of a block.
    pub fn new(block: Block, spec: &Spec) -> Result<Self> {
        let mut sure = Vec::new();
        let mut sure_cost = Cost::default();
        if spec.sure.is_some() {
            sure.resize(block.rows().div_ceil(64), 0);
            estimate_rows(
                &block,
                spec,
                0..block.rows(),
                #[inline(always)]
                |row, experts, final_p| {
                    if let Some(probability) = experts.sure_probability(final_p) {
                        sure[row / 64] |= 1 << (row % 64);
                        sure_cost.bits += row_bits(probability, block.labels()[row]);
                        sure_cost.rows += 1;
                    }
                },
            )?;
        }
        let mut plan = Self { block, sure, sure_cost, sequences: Vec::new() };
        let period = 8 * spec.reset_bytes;
        let column = spec.key_column();
        for start in (0..plan.block.rows()).step_by(period) {
            for (rows, value) in plan.runs(spec, column.as_ref(), start..plan.block.rows().min(start + period))? {
                let is_wanted = plan.block.region().is_none_or(|wanted| value == wanted as i64);
                let lengths = (0..rows).step_by(spec.sequence_rows).map(|done| spec.sequence_rows.min(rows - done));
                plan.sequences.extend(lengths.map(|rows| Sequence { rows: rows as u16, is_wanted }));
            }
        }
        Ok(plan)
    }

    /// Plans many blocks in parallel.
    pub fn all(blocks: Vec<Block>, spec: &Spec) -> Result<Vec<Self>> {
        blocks.into_par_iter().map(|block| Self::new(block, spec)).collect()
    }

    /// Cuts the network's rows wherever the selector's column changes, and gives each piece's length and column value.
    pub(crate) fn runs(
        &self,
        spec: &Spec,
        column: Option<&KeyColumn>,
        rows: Range<usize>,
    ) -> Result<Vec<(usize, i64)>> {
        let Some(column) = column else { return Ok(vec![(self.network_rows(rows).count(), 0)]) };
        let mut binding = binding(&self.block, spec)?;
        let key_of = |row: usize| column.integer.read(self.block.model_row(row, &mut binding));
        let keys: Vec<i32> = self.network_rows(rows).map(key_of).collect();
        Ok(keys.chunk_by(|a, b| a == b).map(|run| (run.len(), column.value(run[0]))).collect())
    }

    /// Whether a row is coded, but skips the network.
    #[inline(always)]
    pub fn is_sure(&self, row: usize) -> bool {
        self.sure.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    /// The rows in a range that are neither skipped nor sure, and so go through the network.
    pub fn network_rows(&self, rows: Range<usize>) -> impl Iterator<Item = usize> {
        rows.filter(|&row| !(self.block.is_skipped(row) | self.is_sure(row)))
    }

    /// The rows in each sequence that has tiles.
    pub fn lengths(&self) -> impl Iterator<Item = u16> {
        self.sequences.iter().filter(|sequence| sequence.is_wanted).map(|sequence| sequence.rows)
    }

    /// Shows `visit` each sure row, and the probability that codes it.
    pub(crate) fn code_sure_rows(&self, spec: &Spec, mut visit: impl FnMut(usize, Probability)) {
        let rows = self.sure.iter().enumerate().flat_map(|(at, &word)| {
            let words = std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
            words.take_while(|&word| word != 0).map(move |word| 64 * at + word.trailing_zeros() as usize)
        });
        let coded = estimate_rows(
            &self.block,
            spec,
            rows,
            #[inline(always)]
            |row, experts, final_p| visit(row, experts.sure_probability(final_p).unwrap_or(final_p)),
        );
        coded.expect("the block was bound when it was planned");
    }
}
