//! What happened before in each context.
//!
//! All contexts share one array of slots, a cache line each. A slot holds the hash of its context,
//! and a context that finds another's hash there takes the slot over, empty.

use bytemuck::{Pod, Zeroable};

use crate::features::{Features, Table};
use crate::math::{rough_ln, settle, squash};
use crate::row::{Outcome, Reference};
use crate::text::{Text, mix};

/// Errors are kept as `bit - p`, each beside the variance `p (1 - p)` that it is measured against.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Slot {
    /// Slow, fast and recent sums of the error, then of the variance.
    errors: [f32; 3],
    variances: [f32; 3],
    /// The reference's logit at the last visit, and that visit's row; 0 is never.
    logit: f32,
    visited: u32,
    /// Decaying counts of 0s and 1s, and the row on which each last came.
    counts: [f32; 2],
    came: [u32; 2],
    hash: u32,
    unused: [u32; 3],
}

struct Context {
    table: Table,
    /// The hash of its atoms, and of those with the partial byte.
    byte_hash: u32,
    hash: u32,
}

pub struct Tables {
    contexts: Vec<Context>,
    slots: Vec<Slot>,
    shift: u32,
    /// The current row, counted from 1 and with the primed rows.
    now: u32,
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

#[inline(always)]
fn prefetch(slot: &Slot) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch changes nothing that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(std::ptr::from_ref(slot).cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    let _ = slot;
}

impl Slot {
    #[inline(always)]
    fn claim(&mut self, hash: u32) {
        let mask = u32::from(self.hash == hash).wrapping_neg();
        bytemuck::cast_mut::<Self, [u32; 16]>(self).iter_mut().for_each(|word| *word &= mask);
        self.hash = hash;
    }

    #[inline(always)]
    fn count(&mut self, bit: bool, now: u32) {
        self.counts = [settle(0.9 * self.counts[0] + f32::from(!bit)), settle(0.9 * self.counts[1] + f32::from(bit))];
        self.came[usize::from(bit)] = now;
    }
}

impl Tables {
    pub fn new(features: &Features) -> Self {
        Self {
            contexts: features
                .tables
                .iter()
                .map(|table| Context { table: table.clone(), byte_hash: 0, hash: 0 })
                .collect(),
            slots: vec![Slot::zeroed(); features.slots()],
            shift: 32 - features.table_bits,
            now: 1,
        }
    }

    pub fn clear(&mut self) {
        if self.now != 1 {
            self.slots.fill(Slot::zeroed());
        }
        self.now = 1;
    }

    /// Finds each context of the next row.
    #[inline(always)]
    pub fn select(&mut self, text: &Text) {
        for (index, context) in self.contexts.iter_mut().enumerate() {
            if text.partial == 1 {
                context.byte_hash =
                    context.table.key.iter().fold(mix(0, index as u32), |hash, &atom| mix(hash, text.atom(atom)));
            }
            context.hash = mix(context.byte_hash, text.partial.into());
            prefetch(&self.slots[(context.hash >> self.shift) as usize]);
        }
    }

    /// Writes the row's columns, and returns the rest of `columns`.
    #[inline(always)]
    pub fn read<'a>(&mut self, reference: &Reference, mut columns: &'a mut [f32]) -> &'a mut [f32] {
        let (&Reference { sign, margin, doubt, .. }, now) = (reference, self.now);
        let (likely, unlikely) = (usize::from(sign > 0.0), usize::from(sign < 0.0));
        let (likely_weight, unlikely_weight) = (0.5 / (1.0 - doubt + 1e-6), 0.5 / (doubt + 1e-6));
        let mut put = |values: &[f32]| {
            columns.split_off_mut(..values.len()).expect("a place for each column").copy_from_slice(values)
        };
        for Context { table, hash, .. } in &self.contexts {
            let slot = &mut self.slots[(hash >> self.shift) as usize];
            slot.claim(*hash);
            let Slot { errors, variances, counts, came, .. } = &*slot;
            if table.errors {
                let bias = |at: usize| 3.0 * sign * errors[at] / (variances[at] + 1.5);
                put(&[bias(0), bias(1), squash(variances[0])]);
            }
            if table.recency {
                let moved = f32::from(slot.visited != 0) * squash(sign * slot.logit - margin);
                put(&[2.0 * sign * errors[2] / (variances[2] + 1.0), freshness(now, slot.visited), moved]);
            }
            if table.counts {
                let odds = 0.7 * (rough_ln(counts[likely] + 0.4) - rough_ln(counts[unlikely] + 0.4));
                let against =
                    rough_ln(1.0 + counts[likely] * likely_weight) - rough_ln(1.0 + counts[unlikely] * unlikely_weight);
                put(&[odds, squash(2.0 * against), freshness(now, came[likely]), freshness(now, came[unlikely])]);
            }
        }
        columns
    }

    /// Takes in the row that was read.
    #[inline(always)]
    pub fn learn(&mut self, reference: &Reference, outcome: &Outcome, bit: bool) {
        let (error, variance) = (reference.sign * outcome.error, reference.doubt * (1.0 - reference.doubt));
        for Context { hash, .. } in &self.contexts {
            let slot = &mut self.slots[(hash >> self.shift) as usize];
            // The recent sums fade with the rows gone by, the others with the visits.
            let decays = [0.98, 0.6, 4096.0 / (4096.0 + age(self.now, slot.visited))];
            for (at, decay) in decays.into_iter().enumerate() {
                slot.errors[at] = decay * slot.errors[at] + error;
                slot.variances[at] = decay * slot.variances[at] + variance;
            }
            (slot.logit, slot.visited) = (reference.sign * reference.margin, self.now);
            slot.count(bit, self.now);
        }
        self.now = self.now.wrapping_add(1);
    }

    /// Takes in a bit of earlier text, for which there are no experts.
    #[inline(always)]
    pub fn prime(&mut self, bit: bool) {
        for Context { hash, .. } in &self.contexts {
            let slot = &mut self.slots[(hash >> self.shift) as usize];
            slot.claim(*hash);
            slot.count(bit, self.now);
        }
        self.now = self.now.wrapping_add(1);
    }
}
