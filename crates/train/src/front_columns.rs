//! The columns that a model's front reads. They are too many to copy into its tiles, so a tile has its rows' numbers,
//! and an engine reads the columns from the block.

use mixtrain_data::Block;
use mixtrain_runtime::spec::Spec;

/// The front's columns in one block.
pub struct FrontColumns {
    block: Block,
    /// Where they lie in the block's rows, as runs of a start and a length.
    runs: Vec<(usize, usize)>,
}

impl FrontColumns {
    /// For a model that can read this block.
    pub(crate) fn new(block: &Block, spec: &Spec) -> Self {
        let names = spec.front.columns(&spec.columns).into_iter().map(|column| &spec.columns[column].name);
        let places: Vec<usize> = names.filter_map(|name| block.columns().find(name)).collect();
        let runs = places.chunk_by(|place, next| place + 1 == *next).map(|run| (run[0], run.len())).collect();
        Self { block: block.clone(), runs }
    }

    /// The quantised values of the row with this number, in a few runs.
    #[inline(always)]
    pub fn runs(&self, number: u32) -> impl Iterator<Item = &[i8]> {
        let stored = self.block.stored(number as usize..number as usize + 1);
        self.runs.iter().map(|&(start, length)| &stored[start..start + length])
    }

    /// Copies those values to the start of `quantised`.
    #[inline(always)]
    pub fn read(&self, number: u32, quantised: &mut [i8]) {
        let mut done = 0;
        for run in self.runs(number) {
            quantised[done..done + run.len()].copy_from_slice(run);
            done += run.len();
        }
    }

    /// Starts to bring that row into the cache.
    #[inline(always)]
    pub fn prefetch(&self, number: u32) {
        let stored = self.block.stored(number as usize..number as usize + 1);
        stored.iter().step_by(64).for_each(|value| mixtrain_runtime::vector::isa::prefetch(value));
    }
}
