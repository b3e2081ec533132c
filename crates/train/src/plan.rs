//! Which of a block's rows the network sees, and how those fall into sequences.

use std::collections::BTreeSet;
use std::ops::Range;

use mixtrain_data::Block;
use mixtrain_data::cost::{Cost, row_bits};
use mixtrain_runtime::Probability;
use mixtrain_runtime::inputs::experts::Experts;
use mixtrain_runtime::spec::{Binding, Column, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{At, Error, Result, bail};
use rayon::prelude::*;

/// Consecutive rows of the network that recurrent layers see as one.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// How many there are.
    pub rows: u16,
    /// Whether they are of the region that the block is restricted to, if it is to any. Only those have tiles.
    pub is_wanted: bool,
}

/// A block, as one model divides its rows.
pub struct Plan {
    /// The block.
    pub block: Block,
    /// A bit for each row, set where it is sure. It is empty for a model that has no sure rows.
    sure: Vec<u64>,
    /// The sequences. One ends when it is full, at a reset, where the region's column changes, and with the block.
    pub sequences: Vec<Sequence>,
}

/// How a model reads the rows of a block.
pub(crate) fn binding(block: &Block, spec: &Spec) -> Result<Binding> {
    Binding::new(spec, block.columns(), block.has_text()).at(block.folder())
}

/// Has `experts` estimate each of some rows that is coded, and shows it to `visit` with its `final_p`.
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
                experts.estimate(binding.quantised_row(block.stored(row..row + 1)), final_p);
                visit(row, &experts, final_p);
            }
        },
    );
    Ok(())
}

impl Plan {
    /// Divides the rows of a block.
    pub fn new(block: Block, spec: &Spec) -> Result<Self> {
        let mut sure = Vec::new();
        if spec.sure.is_some() {
            sure.resize(block.rows().div_ceil(64), 0);
            estimate_rows(
                &block,
                spec,
                0..block.rows(),
                #[inline(always)]
                |row, experts, _| sure[row / 64] |= u64::from(experts.is_sure()) << (row % 64),
            )?;
        }
        let mut plan = Self { block, sure, sequences: Vec::new() };
        let period = 8 * spec.reset_bytes;
        for start in (0..plan.block.rows()).step_by(period) {
            for (rows, key) in plan.runs(spec, start..plan.block.rows().min(start + period))? {
                let is_wanted = plan.block.region().is_none_or(|value| spec.region_value(key) == value as i64);
                let lengths = (0..rows).step_by(spec.sequence_rows).map(|done| spec.sequence_rows.min(rows - done));
                plan.sequences.extend(lengths.map(|rows| Sequence { rows: rows as u16, is_wanted }));
            }
        }
        Ok(plan)
    }

    /// The same for many, on all threads.
    pub fn all(blocks: Vec<Block>, spec: &Spec) -> Result<Vec<Self>> {
        blocks.into_par_iter().map(|block| Self::new(block, spec)).collect()
    }

    /// The lengths of the runs of the network's rows that have one key in the region's column, each with that key.
    fn runs(&self, spec: &Spec, rows: Range<usize>) -> Result<Vec<(usize, i32)>> {
        let Some(column) = spec.region_column() else { return Ok(vec![(self.network_rows(rows).count(), 0)]) };
        let mut binding = binding(&self.block, spec)?;
        let key_of = |row: usize| column.read(binding.quantised_row(self.block.stored(row..row + 1)));
        let keys: Vec<i32> = self.network_rows(rows).map(key_of).collect();
        Ok(keys.chunk_by(|a, b| a == b).map(|run| (run.len(), run[0])).collect())
    }

    /// Whether a row is coded, but skips the network.
    #[inline(always)]
    pub fn is_sure(&self, row: usize) -> bool {
        self.sure.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    /// Those of some rows that the network codes.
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

    /// The cost of the sure rows.
    pub(crate) fn sure_cost(&self, spec: &Spec) -> Cost {
        let mut cost = Cost { bits: 0.0, rows: 0 };
        self.code_sure_rows(spec, |row, probability| {
            cost.bits += row_bits(probability, self.block.labels()[row]);
            cost.rows += 1;
        });
        cost
    }
}

/// The values that the column of `regions.by` takes on the network's rows, ascending.
pub fn region_values(plans: &[Plan], spec: &Spec) -> Result<Vec<u64>> {
    let mut values = BTreeSet::new();
    for plan in plans {
        let runs = plan.runs(spec, 0..plan.block.rows())?;
        values.extend(runs.into_iter().map(|(_, key)| spec.region_value(key)));
        if values.len() > Spec::MAX_REGIONS {
            let limit = Spec::MAX_REGIONS;
            bail!("the column of regions.by has more values than the limit of {limit} regions");
        }
    }
    let unsigned = |value: i64| {
        u64::try_from(value).map_err(|_| Error::Invalid(format!("the column of regions.by is {value}, below 0")))
    };
    values.into_iter().map(unsigned).collect()
}

/// Refuses a side column for `regions.by` unless each of its int8 values stands for one whole number, so that no two
/// values of the compressor's share a set of weights.
pub fn check_regions_are_distinct(plans: &[Plan], spec: &Spec) -> Result<()> {
    let Some(name) = spec.regions_by.as_ref().filter(|_| spec.is_chosen_by_side()) else { return Ok(()) };
    let own = &spec.columns[spec.columns.find(name).expect("the spec has been checked")];
    for Plan { block, .. } in plans {
        let at = block.columns().find(name).expect("the block was bound when it was planned");
        let coded = (0..block.rows()).filter(|&row| !block.is_skipped(row));
        let stored = &block.columns()[at];
        for quantised in coded.map(|row| block.stored(row..row + 1)[at]).collect::<BTreeSet<i8>>() {
            let value = stored.dequantise(quantised);
            let whole = value.round();
            let is_alone = |column: &Column| {
                [-1.0, 1.0].iter().all(|step| column.quantise(whole + step) != column.quantise(whole))
            };
            if stored.quantise(whole) != quantised || !is_alone(stored) || !is_alone(own) {
                bail!(
                    "regions.by is the side column {name:?}, which is stored too coarsely to tell its values near {value} \
                     apart, or has fractions; record whole numbers with role = \"context\", and pack again"
                );
            }
        }
    }
    Ok(())
}
