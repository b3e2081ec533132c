//! From stored records to inputs and leads.
//!
//! ```text
//! inputs      [rows, input_stride]   as in Layout, with the constant 1 and zeros after them
//! leads       [rows, gate_stride]    what each gate multiplies
//! reference   [rows, 4]              sign, margin, miss, and 1 for a row that exists
//! table       [experts + means, 4]   an expert's column and scale; a mean's source, rate and gain
//! ```

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::layout::{CONTEXT_SCALE, LEAD_GAIN, LEAD_SCALE, Layout, SEQUENCE_ROWS};
use mixtrain_runtime::math::SQUASH_SCALE;
use mixtrain_runtime::spec::Mode;

use super::{THREADS, exp};
use crate::gpu::record::RecordShape;

/// Threads that share a sequence.
pub const SEQUENCE_THREADS: usize = 128;

/// What the feature kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FeatureShape {
    record: RecordShape,
    residual: bool,
    columns: usize,
    experts: usize,
    means: usize,
    confidence_at: usize,
    bytes_at: usize,
    context_at: usize,
    inputs: usize,
    input_stride: usize,
    gate_stride: usize,
}

impl FeatureShape {
    pub fn new(layout: &Layout) -> Self {
        Self {
            record: RecordShape::new(layout),
            residual: layout.mode == Mode::Residual,
            columns: layout.stored_columns,
            experts: layout.experts.len(),
            means: layout.means.len(),
            confidence_at: layout.confidence_at(),
            bytes_at: layout.bytes_at(),
            context_at: layout.context_at(),
            inputs: layout.inputs(),
            input_stride: layout.matrices()[0].rows,
            gate_stride: layout.matrices()[2].cols,
        }
    }
}

/// The kernel's `table`.
pub fn table(layout: &Layout) -> Vec<f32> {
    let experts = layout.experts.iter().zip(&layout.scales).map(|(&column, &scale)| [column as f32, scale, 0.0, 0.0]);
    let means = layout.means.iter().map(|mean| [f32::from(mean.source as u8), mean.rate, mean.gain, 0.0]);
    experts.chain(means).flatten().collect()
}

/// A workgroup copies one record. `moves` holds pairs: where from, and where to.
#[cube(launch)]
pub fn gather(source: &[u32], moves: &[u32], window: &mut [u32], first: usize, #[comptime] words: usize) {
    let from = moves[2 * (first + CUBE_POS)] as usize * words;
    let to = moves[2 * (first + CUBE_POS) + 1] as usize * words;
    for word in range_stepped(UNIT_POS as usize, words, THREADS) {
        window[to + word] = source[from + word];
    }
}

#[cube]
fn byte(window: &[u32], start: usize, index: usize) -> u32 {
    (window[start + index / 4] >> (8 * (index % 4)) as u32) & 255
}

#[cube]
fn count(window: &[u32], start: usize, index: usize) -> f32 {
    (byte(window, start, index) ^ 128) as f32 - 128.0
}

#[cube]
fn squash(x: f32) -> f32 {
    let size = (u32::reinterpret(1.0 + f32::abs(x)) - 0x3f80_0000) as f32 * SQUASH_SCALE;
    select(x < 0.0, -size, size)
}

/// The `index`th byte input, for a row whose last two bytes so far are `text`, `place` bits into the second.
#[cube]
fn byte_input(index: u32, place: u32, text: u32) -> f32 {
    let mut value = select(index == place, 1.0f32, 0.0f32);
    if index >= 15 {
        value = ((text >> (place + 22 - index)) & 1) as f32 - 0.5;
    } else if index >= 8 && index < 8 + place {
        value = ((text >> (place + 7 - index)) & 1) as f32 - 0.5;
    }
    value
}

/// A workgroup makes the features of one sequence: first a thread to a row, then to an input.
#[cube(launch)]
pub fn features(
    window: &[u32],
    table: &[f32],
    inputs: &mut [f32],
    leads: &mut [f32],
    reference: &mut [f32],
    first: usize,
    #[comptime] shape: FeatureShape,
) {
    let start = (first + CUBE_POS) * shape.record.words;
    let thread = UNIT_POS as usize;
    let first_row = CUBE_POS * SEQUENCE_ROWS;
    // For each row: what the three sources take in, a gap, the four confidence inputs, then the margin.
    // The odd stride keeps neighbouring rows in different banks.
    let mut facts = Shared::<[f32]>::new_slice(comptime!(9 * SEQUENCE_ROWS));
    let mut texts = Shared::<[u32]>::new_slice(SEQUENCE_ROWS);

    if thread < SEQUENCE_ROWS {
        let mut logit = 0.0f32;
        let mut votes = 0.0f32;
        if shape.residual {
            let p = max((window[start + shape.record.final_p + thread / 2] >> (16 * (thread % 2)) as u32) & 65535, 1)
                as f32;
            logit = f32::ln(p / (65536.0 - p));
            votes = p - 32768.0;
        } else {
            for expert in 0..shape.experts {
                let stored = count(window, start, thread * shape.columns + table[4 * expert] as usize);
                logit += stored * table[4 * expert + 1];
                votes += stored;
            }
            logit /= comptime!(shape.experts as f32);
        }
        let sign = select(votes >= 0.0, 1.0f32, -1.0f32);
        let margin = sign * logit;
        let odds = exp(-margin);
        let doubt = odds / (1.0 + odds);
        let hit_cost = f32::ln(1.0 + odds);
        let miss = select((byte(window, start + shape.record.labels, thread) == 1) == (votes >= 0.0), 0.0f32, 1.0f32);
        let own = 9 * thread;
        facts[own] = hit_cost + miss * margin;
        facts[own + 1] = (miss - doubt) * margin;
        facts[own + 2] = miss;
        facts[own + 4] = 0.25 * margin;
        facts[own + 5] = squash(margin);
        facts[own + 6] = 2.0 * (hit_cost + margin * doubt);
        facts[own + 7] = sign;
        facts[own + 8] = margin;
        let at = 4 * (first_row + thread);
        reference[at] = sign;
        reference[at + 1] = margin;
        reference[at + 2] = miss;
        reference[at + 3] = select(thread < window[start + shape.record.words - 1] as usize, 1.0f32, 0.0f32);
        let mut text = window[start + shape.record.context - 1];
        for row in max(thread, 16) - 16..thread {
            text = (text << 1) | byte(window, start + shape.record.labels, row);
        }
        texts[thread] = text;
    }
    sync_cube();

    if thread < shape.means {
        let entry = 4 * (shape.experts + thread);
        let source = table[entry] as usize;
        let rate = table[entry + 1];
        let gain = table[entry + 2];
        let mut mean = f32::reinterpret(window[start + shape.record.means + thread]);
        for row in 0..SEQUENCE_ROWS {
            inputs[(first_row + row) * shape.input_stride + shape.experts + thread] = squash(gain * mean);
            mean += rate * (facts[9 * row + source] - mean);
        }
    }

    for at in range_stepped(thread, comptime!(SEQUENCE_ROWS * shape.gate_stride), SEQUENCE_THREADS) {
        let row = at / shape.gate_stride;
        let gate = at % shape.gate_stride;
        let mut value = select(gate == shape.experts, 1.0f32, 0.0f32);
        if gate < shape.experts {
            let stored = count(window, start, row * shape.columns + table[4 * gate] as usize);
            let lead = facts[9 * row + 7] * stored * table[4 * gate + 1] - facts[9 * row + 8];
            inputs[(first_row + row) * shape.input_stride + gate] = squash(lead * LEAD_GAIN);
            value = lead * LEAD_SCALE;
        }
        leads[first_row * shape.gate_stride + at] = value;
    }

    let rest = comptime!(shape.input_stride - shape.confidence_at);
    for at in range_stepped(thread, comptime!(SEQUENCE_ROWS * rest), SEQUENCE_THREADS) {
        let row = at / rest;
        let input = at % rest + shape.confidence_at;
        let mut value = select(input == shape.inputs, 1.0f32, 0.0f32);
        if input < shape.bytes_at {
            value = facts[9 * row + 4 + input - shape.confidence_at];
        } else if input < shape.context_at {
            value = byte_input((input - shape.bytes_at) as u32, (row % 8) as u32, texts[row]);
        } else if input < shape.inputs {
            let column = row * comptime!(shape.inputs - shape.context_at) + input - shape.context_at;
            value = count(window, start + shape.record.context, column) * CONTEXT_SCALE;
        }
        inputs[(first_row + row) * shape.input_stride + input] = value;
    }
}
