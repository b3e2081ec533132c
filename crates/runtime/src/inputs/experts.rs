//! The experts of one row: their reference, their leads over it, and how they disagree.
//!
//! Every buffer has a lane for each expert, then zeros up to a whole vector.

use super::row::Reference;
use crate::lanes;
use crate::probability::Probability;
use crate::spec::{Mode, Spec};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, larger, largest, load, store, sum};
use crate::vector::math::{exps, squash};

pub struct Experts {
    mode: Mode,
    columns: Vec<usize>,
    counts: Vec<i8>,
    scales: Buffer,
    /// 1 for each expert, and for each ordinary one.
    present: Buffer,
    ordinary: Buffer,
    pub leads: Buffer,
    pub reference: Reference,
}

impl Experts {
    pub fn new(spec: &Spec) -> Self {
        let columns = spec.gated();
        let (ones, leads) = (vec![1.0; columns.len()], Buffer::zeros(columns.len()));
        let ordinary = Buffer::of(&spec.ordinary().into_iter().map(f32::from).collect::<Vec<_>>());
        let (counts, scales, present) = (vec![0; leads.len()], Buffer::of(&spec.shape().scales), Buffer::of(&ones));
        Self { mode: spec.mode, columns, counts, scales, present, ordinary, leads, reference: Reference::default() }
    }

    /// The last row's counts.
    pub fn counts(&self) -> &[i8] {
        &self.counts[..self.columns.len()]
    }

    /// Reads a stored row.
    #[inline(always)]
    pub fn read(&mut self, stored: &[i8], final_p: Probability) {
        let experts = self.columns.len();
        if self.columns[experts - 1] == experts - 1 {
            self.counts[..experts].copy_from_slice(&stored[..experts]);
        } else {
            self.counts.iter_mut().zip(&self.columns).for_each(|(count, &column)| *count = stored[column]);
        }
        let ([mut total, mut votes], leads) = ([[0.0; LANES]; 2], &mut *self.leads);
        for (&counts, at) in self.counts.as_chunks::<LANES>().0.iter().zip((0..).step_by(LANES)) {
            let (counts, scales) = (lanes!(|i| f32::from(counts[i])), load(&self.scales, at));
            let logits = lanes!(|i| counts[i] * scales[i]);
            (total, votes) = (lanes!(|i| total[i] + logits[i]), lanes!(|i| votes[i] + counts[i]));
            store(leads, at, logits);
        }
        self.reference = match self.mode {
            Mode::Replace => Reference::new(sum(total) / experts as f32, sum(votes) >= 0.0),
            Mode::Residual => Reference::of_probability(final_p),
        };
        let Reference { sign, margin, .. } = self.reference;
        for at in (0..leads.len()).step_by(LANES) {
            let (logits, present) = (load(leads, at), load(&self.present, at));
            store(leads, at, lanes!(|i| sign * logits[i] - margin * present[i]));
        }
    }

    /// The columns of [`Spread`].
    #[inline(always)]
    pub fn spread(&self) -> [f32; 4] {
        let Reference { margin, doubt, .. } = self.reference;
        let mut spread = Spread::<LANES>::NONE;
        for at in (0..self.leads.len()).step_by(LANES) {
            let (leads, present, ordinary) = (load(&self.leads, at), load(&self.present, at), load(&self.ordinary, at));
            spread.add(leads, [margin; LANES], present, ordinary);
        }
        let Spread { squares, doubts, above, below } = spread;
        spread_columns([sum(squares), sum(doubts), largest(above), largest(below)], doubt, self.columns.len())
    }
}

/// How experts disagree, in each of `N` lanes: two sums over them, and the furthest that an ordinary one
/// leads and trails.
#[derive(Clone, Copy)]
pub struct Spread<const N: usize> {
    pub squares: [f32; N],
    pub doubts: [f32; N],
    pub above: [f32; N],
    pub below: [f32; N],
}

impl<const N: usize> Spread<N> {
    pub const NONE: Self = Self { squares: [0.0; N], doubts: [0.0; N], above: [0.0; N], below: [0.0; N] };

    /// Adds an expert to each lane. `present` and `ordinary` are 1 or 0.
    #[inline(always)]
    pub fn add(&mut self, leads: [f32; N], mut margins: [f32; N], present: [f32; N], ordinary: [f32; N]) {
        let mut own = *self;
        for i in 0..N {
            own.squares[i] += leads[i] * leads[i];
            own.above[i] = larger(ordinary[i] * leads[i], own.above[i]);
            own.below[i] = larger(ordinary[i] * -leads[i], own.below[i]);
            margins[i] += leads[i];
        }
        let odds = exps(margins);
        for i in 0..N {
            own.doubts[i] += present[i] * (1.0 / (1.0 + odds[i]));
        }
        *self = own;
    }
}

/// From the fields of a [`Spread`] over all experts: the size of the leads, the highest and the
/// lowest, and how far the experts' mean probability lies from the reference.
#[inline(always)]
pub fn spread_columns([squares, doubts, above, below]: [f32; 4], doubt: f32, experts: usize) -> [f32; 4] {
    let shift = (doubt - doubts / experts as f32) / (doubt * (1.0 - doubt) + 1e-5);
    [0.6 * squash(32.0 * squares / experts as f32), squash(above), squash(-below), squash(4.0 * shift)]
}
