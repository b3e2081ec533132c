//! What happened before in each context.
//!
//! All contexts share one array of slots, a cache line each. A slot holds the hash of its context,
//! and a context that finds another's hash there takes the slot over, empty. A context's slots
//! for half a byte lie within one kilobyte, so that its four bits cost one address translation.

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use crate::features::{Atom, Features};
use crate::isa::prefetch;
use crate::math::{rough_ln, settle, squash};
use crate::row::{Outcome, Reference};
use crate::text::{Text, mix};

const GROUP: usize = Features::MAX_TABLES;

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
    key: Vec<Atom>,
    /// The hash of its atoms, and of those with the partial byte.
    byte_hash: u32,
    hash: u32,
    /// The slot that the current half byte's hash points to, and the current row's.
    home: usize,
    place: usize,
}

pub struct Tables {
    contexts: Vec<Context>,
    memory: MmapMut,
    shift: u32,
    /// How many contexts have each of the ten columns.
    widths: [usize; 10],
    /// The current row, counted from 1 and with the primed rows.
    now: u32,
}

#[inline(always)]
fn slots(memory: &mut [u8]) -> &mut [Slot] {
    bytemuck::cast_slice_mut(memory)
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

/// Every column of the slots, a slot to a lane: three of errors, three of recency, four of counts.
#[inline(always)]
fn describe(slots: [&Slot; GROUP], reference: &Reference, now: u32) -> [[f32; GROUP]; 10] {
    let &Reference { sign, margin, doubt, .. } = reference;
    let (likely_weight, unlikely_weight) = (0.5 / (1.0 - doubt + 1e-6), 0.5 / (doubt + 1e-6));
    let (likely, unlikely) = (usize::from(sign > 0.0), usize::from(sign <= 0.0));
    macro_rules! each {
        (|$lane:ident| $value:expr) => {{
            let mut out = [Default::default(); GROUP];
            for $lane in 0..GROUP {
                out[$lane] = $value;
            }
            out
        }};
    }
    let (pro, con) = (each!(|i| slots[i].counts[likely]), each!(|i| slots[i].counts[unlikely]));
    [
        each!(|i| 3.0 * sign * slots[i].errors[0] / (slots[i].variances[0] + 1.5)),
        each!(|i| 3.0 * sign * slots[i].errors[1] / (slots[i].variances[1] + 1.5)),
        each!(|i| squash(slots[i].variances[0])),
        each!(|i| 2.0 * sign * slots[i].errors[2] / (slots[i].variances[2] + 1.0)),
        each!(|i| freshness(now, slots[i].visited)),
        each!(|i| f32::from(slots[i].visited != 0) * squash(sign * slots[i].logit - margin)),
        each!(|i| 0.7 * (rough_ln(pro[i] + 0.4) - rough_ln(con[i] + 0.4))),
        each!(|i| squash(2.0 * (rough_ln(1.0 + pro[i] * likely_weight) - rough_ln(1.0 + con[i] * unlikely_weight)))),
        each!(|i| freshness(now, slots[i].came[likely])),
        each!(|i| freshness(now, slots[i].came[unlikely])),
    ]
}

impl Tables {
    pub fn new(features: &Features) -> Self {
        let memory = MmapMut::map_anon(features.slots() * size_of::<Slot>()).expect("there is memory for the tables");
        // Slots are read at random, so small pages would spend most of the time on address translation.
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage).ok();
        Self {
            contexts: features
                .tables
                .iter()
                .map(|table| Context {
                    key: table.key.iter().copied().collect(),
                    byte_hash: 0,
                    hash: 0,
                    home: 0,
                    place: 0,
                })
                .collect(),
            memory,
            shift: 32 - features.table_bits,
            widths: [0, 0, 0, 1, 1, 1, 2, 2, 2, 2].map(|kind| features.tables_with(kind)),
            now: 1,
        }
    }

    pub fn clear(&mut self) {
        if self.now != 1 {
            self.memory.fill(0);
        }
        self.now = 1;
    }

    /// Finds each context of the next row.
    #[inline(always)]
    pub fn select(&mut self, text: &Text) {
        let (node, slots) = (text.half_byte(), slots(&mut self.memory));
        for (index, context) in self.contexts.iter_mut().enumerate() {
            if text.partial == 1 {
                context.byte_hash =
                    context.key.iter().fold(mix(0, index as u32), |hash, &atom| mix(hash, text.atom(atom)));
            }
            context.hash = mix(context.byte_hash, text.partial.into());
            if node == 1 {
                context.home = (context.hash >> self.shift) as usize;
                prefetch(&slots[context.home ^ 1]);
            }
            context.place = context.home ^ node;
            // The next row's slot is one of these two, unless that row starts a half byte.
            if node < 8 {
                prefetch(&slots[context.home ^ (2 * node)]);
                prefetch(&slots[context.home ^ (2 * node + 1)]);
            }
        }
    }

    /// Writes the row's columns, and returns the rest of `columns`, which needs a vector to spare.
    #[inline(always)]
    pub fn read<'a>(&mut self, reference: &Reference, mut columns: &'a mut [f32]) -> &'a mut [f32] {
        let slots = slots(&mut self.memory);
        for Context { hash, place, .. } in &self.contexts {
            slots[*place].claim(*hash);
        }
        let chosen = std::array::from_fn(|lane| &slots[self.contexts.get(lane).map_or(0, |context| context.place)]);
        for (column, width) in describe(chosen, reference, self.now).iter().zip(self.widths) {
            columns[..GROUP].copy_from_slice(column);
            columns = &mut columns[width..];
        }
        columns
    }

    /// Takes in the row that was read.
    #[inline(always)]
    pub fn learn(&mut self, reference: &Reference, outcome: &Outcome, bit: bool) {
        let (error, variance) = (reference.sign * outcome.error, reference.doubt * (1.0 - reference.doubt));
        let slots = slots(&mut self.memory);
        for Context { place, .. } in &self.contexts {
            let slot = &mut slots[*place];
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
        let slots = slots(&mut self.memory);
        for Context { hash, place, .. } in &self.contexts {
            let slot = &mut slots[*place];
            slot.claim(*hash);
            slot.count(bit, self.now);
        }
        self.now = self.now.wrapping_add(1);
    }
}
