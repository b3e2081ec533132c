//! The statistics that are kept for one context, and the input columns that are computed from them.

use bytemuck::{Pod, Zeroable};

use super::row::{Outcome, Reference};
use crate::vector::math::{flush_subnormal, rough_ln, squash};

/// The reference's errors `bit - p` in a context, and the variances `p (1 - p)` that normalise them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Errors {
    /// Slow and fast sums of the error, then of the variance.
    sums: [f32; 4],
}

/// The reference's recent errors in a context, and the context's last visit.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Recency {
    /// These two sums decay with the rows that have passed, whereas those of [`Errors`] decay with each visit.
    error: f32,
    variance: f32,
    /// The reference's logit at the last visit, and that visit's row; 0 is never.
    logit: f32,
    visited: u32,
}

/// Decaying counts of 0s and 1s, and the row on which each last came.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Counts {
    counts: [f32; 2],
    last_seen: [u32; 2],
}

/// One context's statistics, with a part for each kind of column.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlotStats {
    pub errors: Errors,
    pub recency: Recency,
    pub counts: Counts,
}

/// An entry of the hash table. It fills one cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Slot {
    pub stats: SlotStats,
    /// The table's generation in the high half, and the context's hash in the low half.
    owner: u64,
    unused: u64,
}

#[inline(always)]
fn age(now: u32, then: u32) -> f32 {
    (now.wrapping_sub(then) & 0x7fff_ffff) as i32 as f32
}

/// How recent the row `then` is: about 3 within the last byte, and 0 for never or two megabytes ago.
#[inline(always)]
fn freshness(now: u32, then: u32) -> f32 {
    // This multiplies instead of branching, since a branch on whether a context has been seen would be mispredicted.
    f32::from(then != 0) * (3.3 - 0.2 * rough_ln(1.0 + age(now, then)))
}

impl Slot {
    /// Empties the slot unless it already holds this context's statistics, from this generation.
    #[inline(always)]
    pub fn claim(&mut self, generation: u32, hash: u32) -> &mut SlotStats {
        let owner = u64::from(generation) << 32 | u64::from(hash);
        let mask = u32::from(self.owner == owner).wrapping_neg();
        bytemuck::cast_mut::<SlotStats, [u32; 12]>(&mut self.stats).iter_mut().for_each(|word| *word &= mask);
        self.owner = owner;
        &mut self.stats
    }
}

/// What the column formulas need to know of the current row.
#[derive(Clone, Copy)]
pub struct RowView {
    sign: f32,
    margin: f32,
    /// Half the inverse of the reference's probability of the likelier bit, then of the other bit.
    weights: [f32; 2],
    now: u32,
}

impl RowView {
    #[inline(always)]
    pub fn new(&Reference { sign, margin, p_miss, .. }: &Reference, now: u32) -> Self {
        Self { sign, margin, weights: [0.5 / (1.0 - p_miss + 1e-6), 0.5 / (p_miss + 1e-6)], now }
    }
}

impl Errors {
    #[inline(always)]
    pub fn columns(&self, view: &RowView) -> [f32; 3] {
        let [slow, fast, slow_variance, fast_variance] = self.sums;
        let normalised = |error: f32, variance: f32| 3.0 * view.sign * error / (variance + 1.5);
        [normalised(slow, slow_variance), normalised(fast, fast_variance), squash(slow_variance)]
    }
}

impl Recency {
    #[inline(always)]
    pub fn columns(&self, &RowView { sign, margin, now, .. }: &RowView) -> [f32; 3] {
        let moved = f32::from(self.visited != 0) * squash(sign * self.logit - margin);
        [2.0 * sign * self.error / (self.variance + 1.0), freshness(now, self.visited), moved]
    }
}

impl Counts {
    #[inline(always)]
    pub fn columns(&self, &RowView { sign, weights, now, .. }: &RowView) -> [f32; 4] {
        let Self { counts: [zeros, ones], last_seen: [zero_seen, one_seen] } = *self;
        let (agreeing, opposing, likely, unlikely) =
            if sign > 0.0 { (ones, zeros, one_seen, zero_seen) } else { (zeros, ones, zero_seen, one_seen) };
        [
            0.7 * (rough_ln(agreeing + 0.4) - rough_ln(opposing + 0.4)),
            squash(2.0 * (rough_ln(1.0 + agreeing * weights[0]) - rough_ln(1.0 + opposing * weights[1]))),
            freshness(now, likely),
            freshness(now, unlikely),
        ]
    }
}

impl SlotStats {
    /// Updates the counts of bits, and leaves the errors alone.
    #[inline(always)]
    pub fn count(&mut self, bit: bool, now: u32) {
        let Counts { counts, last_seen } = &mut self.counts;
        *counts =
            [flush_subnormal(0.9 * counts[0] + f32::from(!bit)), flush_subnormal(0.9 * counts[1] + f32::from(bit))];
        last_seen[usize::from(bit)] = now;
    }

    /// Updates all statistics with a bit and the reference's error on it.
    #[inline(always)]
    pub fn record(&mut self, reference: &Reference, outcome: &Outcome, bit: bool, now: u32) {
        let error = reference.sign * outcome.error;
        let variance = reference.p_miss * (1.0 - reference.p_miss);
        let decays = [0.98, 0.6, 0.98, 0.6];
        let terms = [error, error, variance, variance];
        let sums = self.errors.sums;
        self.errors.sums = std::array::from_fn(|at| decays[at] * sums[at] + terms[at]);
        let decay = 4096.0 / (4096.0 + age(now, self.recency.visited));
        let error = decay * self.recency.error + error;
        let variance = decay * self.recency.variance + variance;
        self.recency = Recency { error, variance, logit: reference.sign * reference.margin, visited: now };
        self.count(bit, now);
    }
}
