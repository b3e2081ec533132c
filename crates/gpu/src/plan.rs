//! A shape as the kernels see it: where its activations lie, and the stages that a tile goes through.

use mixtrain_runtime::spec::{FrontKind, Kind, Layer, Shape};
use mixtrain_support::{Result, bail};

use crate::geometry::{
    BLOCK_WORDS, Fragment, InputShape, PANEL_STRIPS, Product, QUARTERS, STRIP_COLUMNS, SUMMARY_FOURS,
};

/// What gradients are multiplied by while they are f16. A confident row's gradient of 1e-5 becomes 1e-2, which keeps
/// three digits even after two layers have each scaled it by 0.1. Gradients over 64 saturate. A power of two divides
/// out exactly.
const HALF_LOSS_SCALE: f32 = 1024.0;

/// A kind of layer that has kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Native {
    #[default]
    Dense,
    Recurrent,
}

impl Native {
    fn of(layer: &Layer) -> Result<Self> {
        match layer.kind {
            Kind::Dense => Ok(Self::Dense),
            Kind::Recurrent => Ok(Self::Recurrent),
            Kind::Foreign { .. } => bail!("the GPU has no kernels for the layer {layer}; use `engine` burn"),
        }
    }
}

/// Where a layer's values lie among a tile's strips. The output layer and the pools have only inputs, sums and weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LayerOffsets {
    pub kind: Native,
    pub has_dropout: bool,
    /// The strips of its units.
    pub width: usize,
    /// The rows of its matrix, which end with the bias's, and the columns.
    pub input_strips: usize,
    pub sum_strips: usize,
    /// The first strip of each of these.
    pub inputs: usize,
    pub sums: usize,
    pub retained: usize,
    pub outputs: usize,
    pub output_gradient: usize,
    /// The offsets in Fours of its matrix, and of its part of a tile's summaries.
    pub weights: usize,
    pub summaries: usize,
    /// The plan's values, for the kernels that get a layer alone.
    pub summary_fours: usize,
    pub tiles: usize,
    pub trains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// From stored integers to the inputs of the pools.
    PooledInputs,
    /// From stored integers to the first layer's inputs.
    Inputs,
    /// From the pools to their places among those inputs, and under their gates.
    Pools,
    /// From a layer's inputs to its sums.
    Product,
    /// What a recurrent layer's tile hands to the later tiles of its sequence.
    Summary,
    /// From its sums to its outputs.
    Activation,
    /// From the gates to the logits, or to the loss and the gates' gradient.
    Mix,
    /// From the gradient of a layer's sums to that of its inputs.
    InputGradient,
    /// What a recurrent layer's tile hands to the earlier tiles of its sequence.
    GradientSummary,
    /// From the gradient of its outputs to that of its sums.
    ActivationGradient,
    /// From the gradient in the pools' two places to that of their sums.
    PoolsGradient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stage {
    pub operation: Operation,
    pub layer: usize,
}

/// The stages that share a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub first: usize,
    pub end: usize,
}

/// What the kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DispatchPlan {
    pub shape: InputShape,
    /// The `depth` hidden layers, then the output layer, and then the matrix of any pools.
    pub layers: [LayerOffsets; Layer::MAX + 2],
    pub depth: usize,
    /// The first strip of the pools as they lie under their gates.
    pub gated_pools: usize,
    /// The strips of a tile's activations, and the Fours of its summaries.
    pub strips: usize,
    pub summary_fours: usize,
    /// The Fours of the weights.
    pub flat: usize,
    /// Whether a tile goes on to the loss and backward, or ends with its logits.
    pub trains: bool,
    /// The cooperative matrices that the products are cut into. With them, operands are f16.
    pub fragment: Option<Fragment>,
}

impl DispatchPlan {
    /// The forward pass alone, in f32.
    pub fn scoring(shape: &Shape) -> Result<Self> {
        Self::new(shape, false, None)
    }

    pub fn training(shape: &Shape, fragment: Option<Fragment>) -> Result<Self> {
        Self::new(shape, true, fragment)
    }

    fn new(shape: &Shape, trains: bool, fragment: Option<Fragment>) -> Result<Self> {
        let kinds: Vec<Native> = shape.layers.iter().map(Native::of).collect::<Result<_>>()?;
        let input_shape = InputShape::new(shape);
        let mut strips = 0;
        let mut take = |count: usize| {
            strips += count;
            strips - count
        };
        let widths = shape.layers.iter().map(|layer| layer.width.div_ceil(STRIP_COLUMNS));
        let (pool_strips, gated_strips) = match shape.front.kind {
            FrontKind::Gates => (0, 0),
            FrontKind::Pools => (input_shape.pool_strips().len(), shape.output().cols / STRIP_COLUMNS),
        };
        let output_gradient = take(if trains { widths.fold(pool_strips, usize::max) } else { 0 });
        let gated_pools = take(gated_strips);
        let mut inputs = take(shape.matrices[0].rows / STRIP_COLUMNS);
        let mut layers = [LayerOffsets::default(); Layer::MAX + 2];
        let mut summary_fours = 0;
        for (matrix, layer) in shape.matrices.iter().zip(&mut layers) {
            let kind = kinds.get(matrix.layer).copied();
            let width = matrix.hidden() / STRIP_COLUMNS;
            let is_recurrent = kind == Some(Native::Recurrent);
            if Some(*matrix) == shape.front_matrix() {
                inputs = take(matrix.rows / STRIP_COLUMNS);
            }
            *layer = LayerOffsets {
                kind: kind.unwrap_or_default(),
                has_dropout: trains && matrix.layer == 0,
                width,
                input_strips: matrix.rows / STRIP_COLUMNS,
                sum_strips: matrix.cols / STRIP_COLUMNS,
                inputs,
                sums: take(matrix.cols / STRIP_COLUMNS),
                retained: take(if is_recurrent && trains { width } else { 0 }),
                outputs: take(if kind.is_some() { width + 1 } else { 0 }),
                output_gradient,
                weights: matrix.offset / 4,
                summaries: summary_fours,
                summary_fours: 0,
                tiles: input_shape.tile.tiles,
                trains,
            };
            inputs = layer.outputs;
            summary_fours += if is_recurrent && input_shape.tile.tiles > 1 { width * SUMMARY_FOURS } else { 0 };
        }
        layers.iter_mut().for_each(|layer| layer.summary_fours = summary_fours);
        let flat = shape.flat_len() / 4;
        let depth = kinds.len();
        Ok(Self { shape: input_shape, layers, depth, gated_pools, strips, summary_fours, flat, trains, fragment })
    }

    pub fn has_pools(&self) -> bool {
        self.shape.pools > 0
    }

    /// What the gradient has been multiplied by, until the parts of the weight gradient are added up.
    pub fn loss_scale(&self) -> f32 {
        if self.fragment.is_some() { HALF_LOSS_SCALE } else { 1.0 }
    }

    pub fn stages(&self) -> Vec<Stage> {
        use Operation::*;
        let spans_tiles = |layer: usize| self.layers[layer].kind == Native::Recurrent && self.shape.tile.tiles > 1;
        let pools = self.depth + 1;
        let mut stages = vec![(Inputs, 0)];
        if self.has_pools() {
            stages.extend([(PooledInputs, pools), (Product, pools), (Pools, pools)]);
        }
        for layer in 0..self.depth {
            stages.push((Product, layer));
            stages.extend(spans_tiles(layer).then_some((Summary, layer)));
            stages.push((Activation, layer));
        }
        stages.extend([(Product, self.depth), (Mix, self.depth)]);
        for layer in (0..self.depth).rev().filter(|_| self.trains) {
            stages.push((InputGradient, layer + 1));
            stages.extend(spans_tiles(layer).then_some((GradientSummary, layer)));
            stages.push((ActivationGradient, layer));
        }
        if self.has_pools() && self.trains {
            stages.extend([(InputGradient, 0), (PoolsGradient, pools)]);
        }
        stages.into_iter().map(|(operation, layer)| Stage { operation, layer }).collect()
    }

    /// The stages of each dispatch. A fused run ends only where other workgroups must see what it wrote.
    pub fn runs(&self, is_fused: bool) -> Vec<Run> {
        let stages = self.stages();
        let goes_on = |stage: &Stage, _: &Stage| {
            is_fused && !matches!(stage.operation, Operation::Summary | Operation::GradientSummary)
        };
        let mut end = 0;
        let run = |stages: &[Stage]| {
            end += stages.len();
            Run { first: end - stages.len(), end }
        };
        stages.chunk_by(goes_on).map(run).collect()
    }

    /// The matrix product of a stage, if it has one.
    pub fn product(&self, stage: Stage) -> Option<Product> {
        let LayerOffsets { inputs, input_strips, sums, sum_strips, output_gradient, weights, .. } =
            self.layers[stage.layer];
        let stride = sum_strips * QUARTERS;
        let product =
            |from, inner, to, outer, is_transposed| Product { from, inner, to, outer, weights, stride, is_transposed };
        match stage.operation {
            Operation::Product => Some(product(inputs, input_strips, sums, sum_strips, false)),
            // Of the first layer's inputs, only the pools need a gradient.
            Operation::InputGradient if stage.layer == 0 => {
                let strips = self.shape.pool_strips();
                let weights = weights + strips.start * STRIP_COLUMNS * stride;
                Some(Product { weights, ..product(sums, sum_strips, output_gradient, strips.len(), true) })
            }
            // The last strip of inputs is the constant, which needs no gradient.
            Operation::InputGradient => Some(product(sums, sum_strips, output_gradient, input_strips - 1, true)),
            _ => None,
        }
    }

    /// The entry of each block of weights, as the kernel of the weight gradient reads them.
    pub fn weight_blocks(&self) -> Vec<[u32; BLOCK_WORDS]> {
        let spans =
            |strips: usize| (0..strips).step_by(PANEL_STRIPS).map(move |at| (at, PANEL_STRIPS.min(strips - at)));
        let mut blocks = Vec::new();
        for layer in &self.layers[..=self.depth + usize::from(self.has_pools())] {
            let stride = layer.sum_strips * QUARTERS;
            for (row, rows) in spans(layer.input_strips) {
                for (column, columns) in spans(layer.sum_strips) {
                    let at = layer.weights + row * STRIP_COLUMNS * stride + column * QUARTERS;
                    let entry = [layer.inputs + row, rows, layer.sums + column, columns, at, stride];
                    blocks.push(entry.map(|word| word as u32));
                }
            }
        }
        blocks
    }
}
