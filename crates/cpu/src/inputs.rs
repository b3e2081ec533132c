//! A tile's integers to its inputs and leads.
//!
//! `inputs` and `leads` have a row for each row of the tile. Each group of inputs is written in
//! whole vectors from left to right, so the next group overwrites what one writes past its end.

use mixtrain_runtime::inputs::means::Means;
use mixtrain_runtime::inputs::row::{Reference, byte_inputs};
use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::spec::shape::{CONTEXT_SCALE, LEAD_GAIN, LEAD_SCALE};
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, Lanes, padded, stop_loop_vectoriser, store};
use mixtrain_runtime::vector::math::squash;
use mixtrain_train::tile::{TILE_ROWS, Tile};

use crate::wide::{vectors, vectors_mut};

type PerRow = [f32; TILE_ROWS];

#[inline(always)]
pub(crate) fn floats(&quantised: &[i8; LANES]) -> Lanes {
    lanes!(|i| f32::from(quantised[i]))
}

/// The inputs of one tile, and the scratch space that makes them.
pub struct Inputs {
    /// Each row's inputs, then the constant 1.
    pub inputs: Buffer,
    /// The stride of `inputs`, in floats.
    pub input_stride: usize,
    /// What each gate multiplies.
    pub leads: Buffer,
    /// The stride of `leads`, in floats.
    pub lead_stride: usize,
    /// The bit that the reference favours, as +1 or -1.
    pub sign: PerRow,
    /// The reference's logit times its sign.
    pub margin: PerRow,
    /// 1 where the bit is the one that the reference did not favour.
    pub miss: PerRow,
    /// Each row's running means, before they are squashed.
    scaled_means: Buffer,
    /// Each expert's scale, and a 1 for each expert; zeros follow both.
    scales: Buffer,
    present: Buffer,
    means: Means,
    /// The byte inputs for each partial byte, and for each last byte.
    byte_tables: Vec<[Lanes; 2]>,
}

impl Inputs {
    /// Room for the tiles of a model.
    pub fn new(shape: &Shape) -> Self {
        let input_stride = padded(shape.inputs() + 1) + LANES;
        let lead_stride = padded(shape.gates()) + LANES;
        let byte_tables = (0..=255u8).map(|byte| {
            let inputs = byte_inputs(byte.max(1), byte);
            [lanes!(|i| inputs[i]), lanes!(|i| inputs[15 + i % 8])]
        });
        Self {
            inputs: Buffer::zeros(TILE_ROWS * input_stride),
            input_stride,
            leads: Buffer::zeros(TILE_ROWS * lead_stride),
            lead_stride,
            sign: [0.0; TILE_ROWS],
            margin: [0.0; TILE_ROWS],
            miss: [0.0; TILE_ROWS],
            scaled_means: Buffer::zeros(TILE_ROWS * LANES),
            scales: Buffer::of(&shape.scales),
            present: Buffer::of(&vec![1.0; shape.experts()]),
            means: Means::new(&shape.means),
            byte_tables: byte_tables.collect(),
        }
    }

    /// Makes the inputs of the rows that `tile` has, but for the front's outputs.
    #[inline(always)]
    pub fn fill(&mut self, shape: &Shape, tile: &Tile) {
        let logits = &tile.reference[..TILE_ROWS];
        let signs = &tile.signs[..TILE_ROWS];
        let labels = &tile.labels[..TILE_ROWS];
        let [mut cost, mut surprise] = [[0.0; TILE_ROWS]; 2];
        let mut confidence = [[0.0; TILE_ROWS]; 3];
        for row in 0..TILE_ROWS {
            let reference = Reference::new(logits[row], signs[row] >= 0);
            let outcome = reference.outcome(labels[row] != 0);
            self.sign[row] = reference.sign;
            self.margin[row] = reference.margin;
            self.miss[row] = outcome.miss;
            cost[row] = outcome.cost;
            surprise[row] = outcome.surprise;
            [confidence[0][row], confidence[1][row], confidence[2][row], _] = reference.confidence();
        }

        let means = self.means;
        let mut running = [0.0; LANES];
        running[..tile.means.len()].copy_from_slice(tile.means);
        for (row, scaled) in vectors_mut(&mut self.scaled_means).iter_mut().enumerate().take(TILE_ROWS) {
            *scaled = means.scaled(running);
            running = means.after(running, cost[row], surprise[row], self.miss[row]);
            stop_loop_vectoriser();
        }
        self.write(shape, tile, &confidence);
    }

    /// Writes each row's inputs and leads, and the constant 1 after each.
    #[inline(always)]
    fn write(&mut self, shape: &Shape, tile: &Tile, confidence: &[PerRow; 3]) {
        let confidence_at = shape.confidence_at();
        let bytes_at = shape.bytes_at();
        let context_at = shape.context_at();
        let experts = shape.experts();
        let context = shape.context;
        let has_bytes = shape.byte_inputs;
        let scales = vectors(&self.scales);
        let present = vectors(&self.present);
        let means = vectors(&self.scaled_means);
        let rows = self.inputs.chunks_exact_mut(self.input_stride).zip(self.leads.chunks_exact_mut(self.lead_stride));
        for (row, (inputs, leads)) in (0..tile.rows.min(TILE_ROWS)).zip(rows) {
            let sign = self.sign[row];
            let margin = self.margin[row];
            let own = vectors_mut(inputs).iter_mut().zip(vectors_mut(leads));
            let quantised = tile.quantised[row * experts..].as_chunks::<LANES>().0;
            for (((input, own), quantised), (&scales, &present)) in own.zip(quantised).zip(scales.iter().zip(present)) {
                let quantised = floats(quantised);
                let lead = lanes!(|i| sign * (quantised[i] * scales[i]) - margin * present[i]);
                *own = lanes!(|i| LEAD_SCALE * lead[i]);
                *input = lanes!(|i| squash(LEAD_GAIN * lead[i]));
                stop_loop_vectoriser();
            }
            let means = means[row];
            store(inputs, experts, lanes!(|i| squash(means[i])));
            let own = [confidence[0][row], confidence[1][row], confidence[2][row], sign];
            inputs[confidence_at..][..4].copy_from_slice(&own);
            if has_bytes {
                store(inputs, bytes_at, self.byte_tables[usize::from(tile.partial[row])][0]);
                store(inputs, bytes_at + 15, self.byte_tables[usize::from(tile.last[row])][1]);
            }
            let own = inputs[context_at..].as_chunks_mut::<LANES>().0.iter_mut().take(context.div_ceil(LANES));
            for (input, quantised) in own.zip(tile.context[row * context..].as_chunks::<LANES>().0) {
                let quantised = floats(quantised);
                *input = lanes!(|i| quantised[i] * CONTEXT_SCALE);
                stop_loop_vectoriser();
            }
            inputs[shape.inputs()] = 1.0;
            leads[shape.gates() - 1] = 1.0;
        }
    }
}
