//! The experts of a batch, with a row to a lane. Lanes past its last row hold what an earlier batch left.

use mixtrain_runtime::inputs::experts::Spread;
use mixtrain_runtime::inputs::row::Reference;
use mixtrain_runtime::spec::{ReferenceKind, Spec};
use mixtrain_runtime::vector::lanes::LANES;

use crate::tile::{TILE_ROWS as ROWS, TileMut};

pub type PerRow<T> = [T; ROWS];

/// Adds the lanes' partial sums in the order that [`sum`](mixtrain_runtime::vector::lanes::sum) uses for one row.
#[inline(always)]
fn sum_lanes(totals: &mut [PerRow<f32>; LANES]) -> PerRow<f32> {
    for half in [8, 4, 2, 1] {
        let (lower, upper) = totals.split_at_mut(half);
        lower.as_flattened_mut().iter_mut().zip(upper.as_flattened()).for_each(|(sum, other)| *sum += other);
    }
    totals[0]
}

pub struct Batch {
    has_given_reference: bool,
    /// The length of a stored row.
    pub row_bytes: usize,
    gated: Vec<usize>,
    scales: Vec<f32>,
    ordinary: Vec<bool>,
    specialist: Option<usize>,
    /// Each gated column's lead on each row.
    leads: Vec<PerRow<f32>>,
    /// The fields of each row's reference.
    signs: PerRow<f32>,
    margins: PerRow<f32>,
    p_misses: PerRow<f32>,
    hit_costs: PerRow<f32>,
    pub specialist_leads: PerRow<f32>,
    pub spread: Spread<ROWS>,
    /// Partial sums over the experts, for each lane of the decoder's vectors. A lane that has no expert stays zero.
    totals: [[PerRow<f32>; LANES]; 2],
}

impl Batch {
    pub fn new(spec: &Spec) -> Self {
        Self {
            has_given_reference: spec.reference() != ReferenceKind::Mean,
            row_bytes: spec.columns.row_bytes(),
            scales: spec.shape().scales,
            ordinary: spec.ordinary(),
            specialist: spec.specialist(),
            leads: vec![[0.0; ROWS]; spec.gated().len()],
            gated: spec.gated(),
            signs: [0.0; ROWS],
            margins: [0.0; ROWS],
            p_misses: [0.0; ROWS],
            hit_costs: [0.0; ROWS],
            specialist_leads: [0.0; ROWS],
            spread: Spread::NONE,
            totals: [[[0.0; ROWS]; LANES]; 2],
        }
    }

    #[inline(always)]
    pub fn reference(&self, row: usize) -> Reference {
        let sign = self.signs[row];
        let margin = self.margins[row];
        Reference { sign, margin, p_miss: self.p_misses[row], hit_cost: self.hit_costs[row] }
    }

    /// Reads the rows, and gives the tile their gated columns and their reference.
    #[inline(always)]
    pub fn read(&mut self, stored: &[i8], tile: &mut TileMut) {
        let quantised = &mut *tile.quantised;
        let experts = self.gated.len();
        for (quantised, stored) in quantised.chunks_exact_mut(experts).zip(stored.chunks_exact(self.row_bytes)) {
            if self.gated[experts - 1] == experts - 1 {
                quantised.copy_from_slice(&stored[..experts]);
            } else {
                quantised.iter_mut().zip(&self.gated).for_each(|(value, &column)| *value = stored[column]);
            }
        }
        let [totals, _] = &mut self.totals;
        let mut votes = [0.0; ROWS];
        let mut words = [0; ROWS];
        let bytes: &[u8] = bytemuck::cast_slice(&quantised[..ROWS * experts]);
        for (expert, (logits, &scale)) in self.leads.iter_mut().zip(&self.scales).enumerate() {
            // Four experts are transposed from rows to lanes at once.
            if expert % 4 == 0 {
                let rows = words.iter_mut().zip(bytes.chunks_exact(experts).map(|row| &row[expert..]));
                if expert + 4 <= experts {
                    rows.for_each(|(word, row)| *word = i32::from_le_bytes([row[0], row[1], row[2], row[3]]));
                } else {
                    rows.for_each(|(word, row)| *word = row.iter().rfold(0, |word, &byte| word << 8 | i32::from(byte)));
                }
            }
            let total = &mut totals[expert % LANES];
            let shift = 24 - 8 * (expert % 4);
            for row in 0..ROWS {
                let value = (words[row] << shift >> 24) as f32;
                logits[row] = value * scale;
                total[row] = if expert < LANES { 0.0 } else { total[row] } + logits[row];
                votes[row] += value;
            }
        }
        let mut logits = sum_lanes(totals);
        if self.has_given_reference {
            logits.copy_from_slice(tile.reference);
            votes = logits;
        } else {
            logits.iter_mut().for_each(|logit| *logit /= experts as f32);
            tile.reference.copy_from_slice(&logits);
        }
        for row in 0..ROWS {
            let Reference { sign, margin, p_miss, hit_cost } = Reference::new(logits[row], votes[row] >= 0.0);
            self.signs[row] = sign;
            self.margins[row] = margin;
            self.p_misses[row] = p_miss;
            self.hit_costs[row] = hit_cost;
        }
        let signs = self.signs;
        let margins = self.margins;
        tile.signs.iter_mut().zip(votes).for_each(|(sign, votes)| *sign = if votes >= 0.0 { 1 } else { -1 });
        for leads in &mut self.leads {
            for row in 0..ROWS {
                leads[row] = signs[row] * leads[row] - margins[row];
            }
        }
        self.specialist_leads = self.specialist.map_or([0.0; ROWS], |expert| self.leads[expert]);
    }

    /// Sums how the experts disagree on each row.
    #[inline(always)]
    pub fn find_spread(&mut self) {
        const PART: usize = 2 * LANES;
        let [squares, p_misses] = &mut self.totals;
        let Spread { above, below, .. } = &mut self.spread;
        for at in (0..ROWS).step_by(PART) {
            let part = |all: &PerRow<f32>| -> [f32; PART] { all[at..at + PART].try_into().expect("the lengths agree") };
            let mut spread = Spread::NONE;
            for lane in 0..LANES.min(self.leads.len()) {
                spread.squares = [0.0; PART];
                spread.p_misses = [0.0; PART];
                for expert in (lane..self.leads.len()).step_by(LANES) {
                    let ordinary = [f32::from(self.ordinary[expert]); PART];
                    spread.add(part(&self.leads[expert]), part(&self.margins), [1.0; PART], ordinary);
                }
                squares[lane][at..at + PART].copy_from_slice(&spread.squares);
                p_misses[lane][at..at + PART].copy_from_slice(&spread.p_misses);
            }
            above[at..at + PART].copy_from_slice(&spread.above);
            below[at..at + PART].copy_from_slice(&spread.below);
        }
        self.spread.squares = sum_lanes(squares);
        self.spread.p_misses = sum_lanes(p_misses);
    }
}
