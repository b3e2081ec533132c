//! What is kept of one context, and the columns that a row makes of it.

use bytemuck::{Pod, Zeroable};

use super::row::{Outcome, Reference};
use crate::vector::math::{flush_subnormal, rough_ln, squash};

/// Errors are kept as `bit - p`, each beside the variance `p (1 - p)` that it is measured against.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Errors {
    /// Slow and fast sums of the error, then of the variance.
    sums: [f32; 4],
}

/// What happened in a context of late.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Recency {
    /// Sums that fade with the rows gone by, where the others fade with the visits.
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

/// A part for each kind of column.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SlotStats {
    /// The reference's errors there.
    pub errors: Errors,
    /// Its latest visits.
    pub recency: Recency,
    /// The bits that came there.
    pub counts: Counts,
}

/// A cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Slot {
    /// What its context has seen.
    pub stats: SlotStats,
    /// Whose past it is.
    owner: u64,
    unused: u64,
}

#[inline(always)]
fn age(now: u32, then: u32) -> f32 {
    (now.wrapping_sub(then) & 0x7fff_ffff) as i32 as f32
}

/// About 3 for the last byte, and 0 for never or two megabytes ago.
#[inline(always)]
fn freshness(now: u32, then: u32) -> f32 {
    // A product, because whether a context has been seen cannot be predicted.
    f32::from(then != 0) * (3.3 - 0.2 * rough_ln(1.0 + age(now, then)))
}

impl Slot {
    /// Empties the slot unless it is `owner`'s already.
    #[inline(always)]
    pub fn claim(&mut self, owner: u64) {
        let mask = u32::from(self.owner == owner).wrapping_neg();
        bytemuck::cast_mut::<SlotStats, [u32; 12]>(&mut self.stats).iter_mut().for_each(|word| *word &= mask);
        self.owner = owner;
    }
}

/// The row that reads a past.
#[derive(Clone, Copy)]
pub struct RowView {
    sign: f32,
    margin: f32,
    /// For the likelier bit, then the other.
    weights: [f32; 2],
    now: u32,
}

impl RowView {
    /// For a row with this reference, at the time `now`.
    #[inline(always)]
    pub fn new(&Reference { sign, margin, p_miss, .. }: &Reference, now: u32) -> Self {
        Self { sign, margin, weights: [0.5 / (1.0 - p_miss + 1e-6), 0.5 / (p_miss + 1e-6)], now }
    }
}

impl Errors {
    /// The three columns of the kind `errors`.
    #[inline(always)]
    pub fn columns(&self, view: &RowView) -> [f32; 3] {
        let [slow, fast, slow_variance, fast_variance] = self.sums;
        let against = |error: f32, variance: f32| 3.0 * view.sign * error / (variance + 1.5);
        [against(slow, slow_variance), against(fast, fast_variance), squash(slow_variance)]
    }
}

impl Recency {
    /// The three columns of the kind `recency`.
    #[inline(always)]
    pub fn columns(&self, &RowView { sign, margin, now, .. }: &RowView) -> [f32; 3] {
        let moved = f32::from(self.visited != 0) * squash(sign * self.logit - margin);
        [2.0 * sign * self.error / (self.variance + 1.0), freshness(now, self.visited), moved]
    }
}

impl Counts {
    /// The four columns of the kind `counts`.
    #[inline(always)]
    pub fn columns(&self, &RowView { sign, weights, now, .. }: &RowView) -> [f32; 4] {
        let Self { counts: [zeros, ones], last_seen: [zero_seen, one_seen] } = *self;
        let (pro, con, likely, unlikely) =
            if sign > 0.0 { (ones, zeros, one_seen, zero_seen) } else { (zeros, ones, zero_seen, one_seen) };
        [
            0.7 * (rough_ln(pro + 0.4) - rough_ln(con + 0.4)),
            squash(2.0 * (rough_ln(1.0 + pro * weights[0]) - rough_ln(1.0 + con * weights[1]))),
            freshness(now, likely),
            freshness(now, unlikely),
        ]
    }
}

impl SlotStats {
    /// Takes in a bit alone.
    #[inline(always)]
    pub fn count(&mut self, bit: bool, now: u32) {
        let Counts { counts, last_seen } = &mut self.counts;
        *counts =
            [flush_subnormal(0.9 * counts[0] + f32::from(!bit)), flush_subnormal(0.9 * counts[1] + f32::from(bit))];
        last_seen[usize::from(bit)] = now;
    }

    /// Takes in a bit, and how the reference fared on it.
    #[inline(always)]
    pub fn record(&mut self, reference: &Reference, outcome: &Outcome, bit: bool, now: u32) {
        let error = reference.sign * outcome.error;
        let variance = reference.p_miss * (1.0 - reference.p_miss);
        let decays = [0.98, 0.6, 0.98, 0.6];
        let news = [error, error, variance, variance];
        let sums = self.errors.sums;
        self.errors.sums = std::array::from_fn(|at| decays[at] * sums[at] + news[at]);
        let decay = 4096.0 / (4096.0 + age(now, self.recency.visited));
        let old = self.recency;
        let error = decay * old.error + error;
        let variance = decay * old.variance + variance;
        self.recency = Recency { error, variance, logit: reference.sign * reference.margin, visited: now };
        self.count(bit, now);
    }
}
