//! What happened before in each context.
//!
//! All contexts share one array of slots, a cache line each. A slot holds the hash of its context,
//! and a context that finds another's hash there takes the slot over, empty. A context's slots
//! for half a byte lie within one kilobyte, so that its four bits cost one address translation.

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use super::row::{Outcome, Reference};
use super::text::{Text, mix};
use crate::error::Error;
use crate::spec::{Atom, Features, Table};
use crate::vector::isa::prefetch;
use crate::vector::math::{rough_ln, settle, squash};

/// Contexts that are read side by side.
const GROUP: usize = 8;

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
    /// For each kind of column, the contexts that have it.
    holders: [Vec<usize>; 3],
    /// Whether one group has all contexts, and each kind's holders come first in it.
    is_compact: bool,
    /// Whether no slot has been written since the last clearing.
    is_clear: bool,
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
    pub fn new(features: &Features) -> Result<Self, Error> {
        let bytes = features.slots() * size_of::<Slot>();
        let memory = MmapMut::map_anon(bytes).map_err(|error| {
            Error::new(format!(
                "there is no memory for {} MiB of context tables ({error}); free some, or train with a lower \
                 features.table_bits",
                bytes >> 20
            ))
        })?;
        let holders = [0, 1, 2].map(|kind| {
            (0..features.tables.len()).filter(|&table| features.tables[table].kinds()[kind]).collect::<Vec<_>>()
        });
        // Slots are read at random, so small pages would spend most of the time on address translation.
        #[cfg(target_os = "linux")]
        memory.advise(memmap2::Advice::HugePage).ok();
        Ok(Self {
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
            is_compact: features.tables.len() <= GROUP
                && holders.iter().all(|own| own.iter().copied().eq(0..own.len())),
            holders,
            is_clear: true,
            now: 1,
        })
    }

    pub fn clear(&mut self) {
        if !std::mem::replace(&mut self.is_clear, true) {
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
        self.is_clear = false;
        let slots = slots(&mut self.memory);
        for Context { hash, place, .. } in &self.contexts {
            slots[*place].claim(*hash);
        }
        let mut groups = [[[0.0; GROUP]; 10]; Features::MAX_TABLES / GROUP];
        for (group, contexts) in groups.iter_mut().zip(self.contexts.chunks(GROUP)) {
            let chosen = std::array::from_fn(|lane| &slots[contexts.get(lane).map_or(0, |context| context.place)]);
            *group = describe(chosen, reference, self.now);
        }
        for (column, kind) in Table::KINDS.into_iter().enumerate() {
            let holders = &self.holders[kind];
            if self.is_compact {
                columns[..GROUP].copy_from_slice(&groups[0][column]);
            } else {
                for (value, context) in columns.iter_mut().zip(holders) {
                    *value = groups[context / GROUP][column][context % GROUP];
                }
            }
            columns = &mut columns[holders.len()..];
        }
        columns
    }

    /// Takes in the row that was read.
    #[inline(always)]
    pub fn record(&mut self, reference: &Reference, outcome: &Outcome, bit: bool) {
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

    /// Takes in a bit for which there are no experts: earlier text, or a skipped row.
    #[inline(always)]
    pub fn prime(&mut self, bit: bool) {
        self.is_clear = false;
        let slots = slots(&mut self.memory);
        for Context { hash, place, .. } in &self.contexts {
            let slot = &mut slots[*place];
            slot.claim(*hash);
            slot.count(bit, self.now);
        }
        self.now = self.now.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_cleared_when_the_clock_has_wrapped_to_its_start() {
        let table = Table { key: [Atom::Byte1].into(), errors: true, recency: true, counts: true };
        let features = Features {
            means: Vec::new(),
            byte_inputs: false,
            tables: vec![table],
            table_bits: 8,
            spread: false,
            spans: false,
            letters: Vec::new(),
            specialist: None,
        };
        let mut tables = Tables::new(&features).unwrap();
        tables.select(&Text::new([0; 8]));
        tables.now = u32::MAX;
        [true, false].into_iter().for_each(|bit| tables.prime(bit));
        assert!(tables.now == 1 && tables.memory.iter().any(|&byte| byte != 0));
        tables.clear();
        assert!(tables.memory.iter().all(|&byte| byte == 0));
    }
}
