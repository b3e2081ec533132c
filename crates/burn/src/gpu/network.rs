//! The model's buffers on the device, and the launches of a chunk's forward and backward pass.

use mixtrain_runtime::layout::{Layout, SEQUENCE_ROWS, padded};
use mixtrain_runtime::spec::Body;
use mixtrain_simd::Dropout;

use super::kernels::features::{self, FeatureShape, SEQUENCE_THREADS};
use super::kernels::products::{self, BLOCK_ROWS, LayerShape};
use super::kernels::{THREADS, groups, layers, threads};
use super::record::RecordShape;
use super::{Buffer, Gpu};

/// Launches a kernel on its buffers and its other arguments.
macro_rules! launch {
    ($gpu:expr, $($kernel:ident)::+, $size:expr, [$($buffer:expr),*] $(, $argument:expr)*) => {{
        let (count, dim) = $size;
        $($kernel)::+::launch($gpu.client, count, dim $(, $buffer.arg())* $(, $argument)*)
    }};
}
pub(super) use launch;

/// Beyond this a chunk only takes more memory.
const MAX_CHUNK: usize = 2048;
/// A gradient is summed in at most this many parts of the rows.
const MAX_PARTS: usize = 256;
/// The most threads in a launch.
const MAX_THREADS: usize = 65535 * THREADS;

pub struct Network {
    gpu: Gpu,
    /// The most sequences in one pass.
    pub chunk: usize,
    parts: usize,
    body: Body,
    hidden: usize,
    features: FeatureShape,
    shapes: [LayerShape; 3],
    table: Buffer,
    pub weights: Buffer,
    pub gradient: Buffer,
    /// The gradient's sum of squares, in parts.
    pub squares: Buffer,
    pub logits: Buffer,
    partials: Buffer,
    leads: Buffer,
    reference: Buffer,
    /// Each layer's inputs, and its sums, which become their gradient.
    inputs: [Buffer; 3],
    sums: [Buffer; 3],
    cell_slopes: Buffer,
    back: Buffer,
    row_losses: Buffer,
    losses: Buffer,
}

impl Network {
    /// Buffers for `sequences` at a time, or for as many as the adapter's limits allow.
    pub fn new(gpu: &Gpu, layout: &Layout, weights: &[f32], sequences: usize) -> Self {
        let (matrices, hidden, flat) = (layout.matrices(), padded(layout.width), layout.flat_len());
        let limit = (gpu.buffer_limit as usize / 4).min(4 * MAX_THREADS);
        let widest = matrices
            .iter()
            .map(|matrix| matrix.rows.max(matrix.cols))
            .fold(RecordShape::new(layout).words.div_ceil(SEQUENCE_ROWS), usize::max);
        let chunk = sequences
            .min(MAX_CHUNK)
            .min(limit.min(MAX_THREADS * widest / hidden.max(1)) / (SEQUENCE_ROWS * widest))
            .max(1);
        let (rows, parts) = (chunk * SEQUENCE_ROWS, chunk.min(MAX_PARTS).min(limit / flat).max(1));
        let inputs = matrices.map(|matrix| gpu.empty(rows * matrix.rows));
        for output in &inputs[1..] {
            launch!(gpu, layers::constants, threads(rows), [output], rows, hidden);
        }
        Self {
            gpu: gpu.clone(),
            chunk,
            parts,
            body: layout.body,
            hidden,
            features: FeatureShape::new(layout),
            shapes: matrices.map(|matrix| LayerShape {
                offset: matrix.offset / 4,
                flat: flat / 4,
                input_stride: matrix.rows / 4,
                inputs: (matrix.bias_row + 1).div_ceil(4),
                outputs: matrix.cols / 4,
            }),
            table: gpu.upload(&features::table(layout)),
            weights: gpu.upload(weights),
            gradient: gpu.empty(flat),
            squares: gpu.empty(flat / THREADS),
            logits: gpu.empty(rows),
            partials: gpu.empty(parts * flat),
            leads: gpu.empty(rows * matrices[2].cols),
            reference: gpu.empty(4 * rows),
            inputs,
            sums: matrices.map(|matrix| gpu.empty(rows * matrix.cols)),
            cell_slopes: gpu.empty(rows * hidden),
            back: gpu.empty(rows * hidden),
            row_losses: gpu.upload(&vec![0.0f32; rows]),
            losses: gpu.upload(&vec![0.0f32; chunk.max(4)]),
        }
    }

    /// Runs the model over `count` sequences of a window from `first` on. `slot` is the first one's
    /// place in its batch, for dropout.
    pub fn forward(&self, window: &Buffer, first: usize, count: usize, dropout: Dropout, slot: usize) {
        let Self { gpu, inputs, sums, leads, reference, hidden, .. } = self;
        let (rows, hidden) = (count * SEQUENCE_ROWS, *hidden);
        let product = |layer: usize| {
            let shape = self.shapes[layer];
            launch!(
                gpu,
                products::forward,
                threads(rows / BLOCK_ROWS * shape.outputs),
                [inputs[layer], self.weights, sums[layer]],
                rows,
                shape
            );
        };
        let activate = |layer: usize, dropout: Dropout| {
            let key = dropout.key.wrapping_add((slot * SEQUENCE_ROWS * hidden) as u32);
            launch!(
                gpu,
                layers::activate,
                threads(rows * hidden),
                [sums[layer], inputs[layer + 1]],
                rows,
                key,
                dropout.threshold(),
                dropout.gain(),
                hidden
            );
        };
        launch!(
            gpu,
            features::features,
            groups(count, SEQUENCE_THREADS),
            [window, self.table, inputs[0], leads, reference],
            first,
            self.features
        );
        if self.body != Body::Linear {
            product(0);
            activate(0, dropout);
            product(1);
            if self.body == Body::Recurrent {
                launch!(
                    gpu,
                    layers::recur,
                    threads(count * hidden),
                    [sums[1], inputs[2], self.cell_slopes],
                    rows,
                    hidden
                );
            } else {
                activate(1, Dropout::default());
            }
        }
        product(2);
        launch!(
            gpu,
            layers::output,
            threads(rows),
            [sums[2], leads, reference, self.logits, self.row_losses],
            rows,
            4 * self.shapes[2].outputs
        );
    }

    /// Writes or adds the gradient of the last forward pass.
    pub fn backward(&self, count: usize, accumulate: bool) {
        let Self { gpu, inputs, sums, back, partials, hidden, .. } = self;
        let (rows, hidden, part_rows) = (count * SEQUENCE_ROWS, *hidden, count.div_ceil(self.parts) * SEQUENCE_ROWS);
        let (parts, flat) = (rows.div_ceil(part_rows), self.gradient.words);
        let first_layer = if self.body == Body::Linear { 2 } else { 0 };
        for layer in (first_layer..3).rev() {
            let shape = self.shapes[layer];
            launch!(
                gpu,
                products::weigh,
                threads(parts * shape.input_stride / 2 * shape.outputs),
                [inputs[layer], sums[layer], partials],
                rows,
                part_rows,
                shape
            );
            if layer == first_layer {
                break;
            }
            launch!(
                gpu,
                products::pull,
                threads(rows / BLOCK_ROWS * hidden / 4),
                [sums[layer], self.weights, back],
                rows,
                shape,
                hidden / 4
            );
            if layer == 2 && self.body == Body::Recurrent {
                launch!(
                    gpu,
                    layers::recur_back,
                    threads(count * hidden),
                    [sums[1], back, self.cell_slopes],
                    rows,
                    hidden
                );
            } else {
                launch!(gpu, layers::activate_back, threads(rows * hidden), [sums[layer - 1], back], rows * hidden);
            }
        }
        launch!(
            gpu,
            products::reduce,
            groups(flat / THREADS, THREADS),
            [partials, self.gradient, self.squares],
            parts,
            u32::from(accumulate),
            flat
        );
    }

    /// A buffer that adds up to the loss since the last call.
    pub fn collect_losses(&self) -> &Buffer {
        launch!(self.gpu, layers::collect, threads(self.chunk), [self.row_losses, self.losses], self.chunk);
        &self.losses
    }
}
