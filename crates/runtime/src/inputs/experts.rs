//! The experts of one row: their reference, their leads over it, and how they disagree.
//!
//! Every buffer has a lane for each expert, then zeros up to a whole vector.

use super::row::Reference;
use crate::lanes;
use crate::probability::{Probability, ProbabilityBits};
use crate::spec::{ReferenceKind, Spec, Sure};
use crate::vector::buffer::Buffer;
use crate::vector::lanes::{LANES, Lanes, larger, largest, load, padded, stop_loop_vectoriser, store, sum};
use crate::vector::math::exps;

/// The quantised values of some of a row's columns.
pub struct QuantisedColumns {
    columns: Vec<usize>,
    quantised: Vec<i8>,
}

impl QuantisedColumns {
    /// A buffer for `columns`, which must be ascending.
    pub fn new(columns: Vec<usize>) -> Self {
        Self { quantised: vec![0; padded(columns.len())], columns }
    }

    /// Copies the columns out of a stored row.
    #[inline(always)]
    pub fn read(&mut self, stored: &[i8]) {
        match self.columns[..] {
            [first, .., last] if last - first + 1 == self.columns.len() => {
                self.quantised[..=last - first].copy_from_slice(&stored[first..=last]);
            }
            _ => self.quantised.iter_mut().zip(&self.columns).for_each(|(value, &column)| *value = stored[column]),
        }
    }

    pub fn get(&self) -> &[i8] {
        &self.quantised[..self.columns.len()]
    }

    /// The values as vectors of floats, each with the index of its first lane.
    #[inline(always)]
    pub fn vectors(&self) -> impl Iterator<Item = (Lanes, usize)> {
        self.quantised.as_chunks::<LANES>().0.iter().zip((0..).step_by(LANES)).map(
            #[inline(always)]
            |(&quantised, at)| (lanes!(|i| f32::from(quantised[i])), at),
        )
    }
}

/// A row's reference before anything is derived from it. It is all that a sure row needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// +1 when a 1 is the likelier bit, else -1.
    pub sign: f32,
    /// The logit times `sign`.
    pub margin: f32,
}

/// A [`ReferenceKind`] with its weights as vectors.
enum ReferenceFormula {
    FinalP,
    Online,
    Mean,
    Weighted(Buffer, f32),
}

/// Reads the predictions of one row after another.
pub struct Experts {
    formula: ReferenceFormula,
    bits: ProbabilityBits,
    sure: Option<Sure>,
    specialist: Option<usize>,
    pub gated: QuantisedColumns,
    scales: Buffer,
    /// Masks with a 1 for each gated column, and for each column that [`Spec::ordinary`] marks.
    present: Buffer,
    ordinary: Buffer,
    /// The last row's values in the columns that the front reads.
    pub front: QuantisedColumns,
    pub estimate: Estimate,
    /// The last row's leads: each expert's logit times the reference's sign, less the reference's margin.
    pub(crate) leads: Buffer,
    pub(super) reference: Reference,
}

impl Experts {
    pub fn new(spec: &Spec) -> Self {
        let gated = spec.gated();
        let floats = |weights: &[i16]| Buffer::of(&weights.iter().copied().map(f32::from).collect::<Vec<_>>());
        Self {
            formula: match spec.reference() {
                ReferenceKind::FinalP => ReferenceFormula::FinalP,
                ReferenceKind::Online => ReferenceFormula::Online,
                ReferenceKind::Mean => ReferenceFormula::Mean,
                ReferenceKind::Weighted(weights, unit) => ReferenceFormula::Weighted(floats(weights), unit),
            },
            bits: spec.probability_bits,
            sure: spec.sure,
            specialist: spec.specialist(),
            scales: Buffer::of(&spec.shape().scales),
            present: Buffer::of(&vec![1.0; gated.len()]),
            ordinary: Buffer::of(&spec.ordinary().into_iter().map(f32::from).collect::<Vec<_>>()),
            front: QuantisedColumns::new(spec.front.columns(&spec.columns)),
            estimate: Estimate::default(),
            leads: Buffer::zeros(gated.len()),
            reference: Reference::default(),
            gated: QuantisedColumns::new(gated),
        }
    }

    /// Reads a stored row, and finds its reference.
    #[inline(always)]
    pub fn estimate(&mut self, stored: &[i8], final_p: Probability) -> Estimate {
        self.gated.read(stored);
        self.front.read(stored);
        // The sign of `votes` names the likelier bit. For a mean, it is the exact sum of the quantised values.
        let [logit, votes] = match &self.formula {
            ReferenceFormula::FinalP => [final_p.logit(); 2],
            ReferenceFormula::Online => {
                let last = self.gated.get().len() - 1;
                [f32::from(self.gated.get()[last]) * self.scales[last]; 2]
            }
            ReferenceFormula::Mean => {
                let [mut total, mut votes] = [[0.0; LANES]; 2];
                for (quantised, at) in self.gated.vectors() {
                    let scales = load(&self.scales, at);
                    total = lanes!(|i| total[i] + quantised[i] * scales[i]);
                    votes = lanes!(|i| votes[i] + quantised[i]);
                }
                [sum(total) / self.gated.get().len() as f32, sum(votes)]
            }
            ReferenceFormula::Weighted(weights, unit) => {
                let mut total = [0.0; LANES];
                for (quantised, at) in self.front.vectors() {
                    let weights = load(weights, at);
                    total = lanes!(|i| total[i] + quantised[i] * weights[i]);
                    stop_loop_vectoriser();
                }
                [unit * sum(total); 2]
            }
        };
        let sign = if votes >= 0.0 { 1.0 } else { -1.0 };
        self.estimate = Estimate { sign, margin: sign * logit };
        self.estimate
    }

    /// The last row's values for all experts of a replace model. A front with columns of its own has every expert.
    #[inline(always)]
    pub(crate) fn all(&self) -> &QuantisedColumns {
        if self.front.columns.is_empty() { &self.gated } else { &self.front }
    }

    /// Whether the last row is sure, so that it skips the network.
    #[inline(always)]
    pub fn is_sure(&self) -> bool {
        self.sure.is_some_and(|sure| self.estimate.margin > sure.logit)
    }

    /// The specialist's lead on the last row, or 0 if the model has no specialist.
    #[inline(always)]
    pub fn specialist_lead(&self) -> f32 {
        let Estimate { sign, margin } = self.estimate;
        self.specialist.map_or(0.0, |at| sign * (f32::from(self.gated.get()[at]) * self.scales[at]) - margin)
    }

    /// The probability that codes the last row, if that row is sure.
    #[inline(always)]
    pub fn sure_probability(&self, final_p: Probability) -> Option<Probability> {
        let sure = self.sure.filter(|_| self.is_sure())?;
        let Estimate { sign, margin } = self.estimate;
        Some(match self.formula {
            ReferenceFormula::FinalP => final_p,
            _ => Probability::of_logit(sign * sure.margin(margin, self.specialist_lead()), self.bits),
        })
    }

    /// Computes the last row's full reference and its leads from its estimate.
    #[inline(always)]
    pub(super) fn find_leads(&mut self) {
        let Estimate { sign, margin } = self.estimate;
        self.reference = Reference::new(sign * margin, sign > 0.0);
        for (quantised, at) in self.gated.vectors() {
            let scales = load(&self.scales, at);
            let present = load(&self.present, at);
            store(&mut self.leads, at, lanes!(|i| sign * (quantised[i] * scales[i]) - margin * present[i]));
        }
    }

    /// How the gated columns disagree on the last row.
    #[inline(always)]
    pub(super) fn spread(&self) -> Spread<1> {
        let margin = self.reference.margin;
        let mut spread = Spread::<LANES>::NONE;
        for at in (0..self.leads.len()).step_by(LANES) {
            spread.add(load(&self.leads, at), [margin; LANES], load(&self.present, at), load(&self.ordinary, at));
        }
        let Spread { squares, p_misses, above, below } = spread;
        Spread { squares: [sum(squares)], p_misses: [sum(p_misses)], above: [largest(above)], below: [largest(below)] }
    }
}

/// How experts disagree, in each of `N` lanes: two sums over them, and the furthest that an ordinary one
/// leads and trails.
#[derive(Clone, Copy)]
pub struct Spread<const N: usize> {
    /// The sum of the squares of their leads.
    pub squares: [f32; N],
    /// The sum of the probabilities that they give the reference's less likely bit.
    pub p_misses: [f32; N],
    /// The greatest lead.
    pub above: [f32; N],
    /// The size of the most negative lead.
    pub below: [f32; N],
}

impl<const N: usize> Spread<N> {
    /// Before any expert has been added.
    pub const NONE: Self = Self { squares: [0.0; N], p_misses: [0.0; N], above: [0.0; N], below: [0.0; N] };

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
            own.p_misses[i] += present[i] * (1.0 / (1.0 + odds[i]));
        }
        *self = own;
    }
}
