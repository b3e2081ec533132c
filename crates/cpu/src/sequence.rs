//! One sequence forward and backward while it is in cache, a tile at a time.

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::spec::shape::LEAD_SCALE;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, dot, load, padded, store};
use mixtrain_runtime::vector::math::{exp, ln, sigmoid};
use mixtrain_train::Dropout;
use mixtrain_train::pooled::PooledColumns;
use mixtrain_train::tile::{TILE_ROWS, Tile, TileShape};
use pulp::Simd;

use crate::inputs::Inputs;
use crate::layers::{Activations, Mask};
use crate::products::{Extent, Gradients, Matrices, Operands, Strided};

/// The tiles of one or more sequences, and the pooled columns of their block.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The tiles.
    pub words: &'a [u32],
    /// The columns.
    pub pooled: &'a PooledColumns,
}

/// What every sequence of a step shares.
pub struct Pass<'a, S> {
    pub simd: S,
    pub shape: &'a Shape,
    pub tiles: TileShape,
    pub matrices: &'a Matrices,
    pub dropout: Dropout,
}

/// What the forward pass leaves of one tile.
struct TileActivations {
    extent: Extent,
    inputs: Inputs,
    layers: Vec<Activations>,
    gates: Buffer,
    /// The pools of a wide model, and on the way back their gradient.
    pools: Buffer,
    /// For each matrix.
    operands: Vec<Operands>,
    /// Each row's logit times its sign.
    margin: [f32; TILE_ROWS],
}

/// The inputs of a layer, each row ending in the constant 1, and their stride.
#[inline(always)]
fn feed<'a>(inputs: &'a Inputs, below: &'a [Activations]) -> Strided<'a> {
    match below.last() {
        Some(layer) => (&layer.out, layer.hidden + LANES),
        None => (&inputs.inputs, inputs.input_stride),
    }
}

/// The same for the output layer, which reads the constant 1 alone if no layer is below it.
#[inline(always)]
fn feed_gates<'a>(shape: &Shape, inputs: &'a Inputs, below: &'a [Activations]) -> Strided<'a> {
    let (values, stride) = feed(inputs, below);
    (&values[if below.is_empty() { shape.inputs() } else { 0 }..], stride)
}

impl TileActivations {
    fn new(shape: &Shape) -> Self {
        Self {
            extent: Extent { rows: 0, phase: 0 },
            inputs: Inputs::new(shape),
            layers: shape.matrices[..shape.layers.len()].iter().map(Activations::new).collect(),
            gates: Buffer::zeros(TILE_ROWS * shape.output().cols),
            pools: Buffer::zeros(TILE_ROWS * shape.pool_matrix().map_or(0, |matrix| matrix.cols)),
            operands: shape.matrices.iter().map(Operands::new).collect(),
            margin: [0.0; TILE_ROWS],
        }
    }

    /// `slot` is the tile's place in the batch, for dropout and rounding.
    #[inline(always)]
    fn forward<S: Simd, const TRAIN: bool>(
        &mut self,
        pass: &Pass<S>,
        tile: &Tile,
        pooled: &PooledColumns,
        slot: usize,
        carries: &mut [Buffer],
    ) {
        let rows = tile.rows;
        let shape = pass.shape;
        let output = pass.shape.output();
        self.extent = Extent { rows, phase: slot.wrapping_add(pass.dropout.key as usize) };
        self.inputs.fill(shape, tile);
        if let Some(matrix) = shape.pool_matrix() {
            self.inputs.fill_pooled(shape, tile, pooled);
            let inputs = (&*self.inputs.pooled, self.inputs.pooled_stride);
            pass.matrices.forward(
                pass.simd,
                matrix,
                self.extent,
                inputs,
                &mut self.operands[matrix.layer],
                &mut self.pools,
            );
            for (row, pools) in self.pools.chunks_exact(matrix.cols).take(rows).enumerate() {
                self.inputs.put_pools(shape, row, &pools[..shape.pools]);
            }
        }
        for (at, (layer, carry)) in shape.layers.iter().zip(carries).enumerate() {
            let (below, [own, ..]) = self.layers.split_at_mut(at) else { unreachable!("each layer has activations") };
            let inputs = feed(&self.inputs, below);
            pass.matrices.forward(
                pass.simd,
                shape.matrices[at],
                self.extent,
                inputs,
                &mut self.operands[at],
                &mut own.sums,
            );
            let mask = Mask::new(pass.dropout, slot * TILE_ROWS * own.hidden).filter(|_| TRAIN && at == 0);
            own.forward::<S, TRAIN>(pass.simd, &layer.kind, rows, mask, carry);
        }
        let inputs = feed_gates(shape, &self.inputs, &self.layers);
        pass.matrices.forward(
            pass.simd,
            output,
            self.extent,
            inputs,
            &mut self.operands[output.layer],
            &mut self.gates,
        );
        for (row, gates) in self.gates.chunks_exact(output.cols).take(rows).enumerate() {
            let leads = &self.inputs.leads[row * self.inputs.lead_stride..];
            self.margin[row] = self.inputs.margin[row] + dot(gates, leads);
        }
    }

    /// Turns the gates into their gradient, and the pools into what the gates give of theirs. Returns the tile's loss in nats.
    #[inline(always)]
    fn loss_and_gradient(&mut self, shape: &Shape) -> f32 {
        let cols = shape.output().cols;
        let [mut loss, mut slope] = [[0.0; TILE_ROWS]; 2];
        for row in 0..TILE_ROWS {
            let margin = self.margin[row];
            let miss = self.inputs.miss[row];
            // The last term carries a NaN through, which the clamp inside `exp` would hide.
            loss[row] = ln(1.0 + exp(-margin.abs())) + (-margin).max(0.0) + miss * margin;
            slope[row] = miss - sigmoid(-margin);
        }
        for (row, gates) in self.gates.chunks_exact_mut(cols).take(self.extent.rows).enumerate() {
            let pools = self.pools.iter_mut().skip(row * padded(shape.pools)).take(shape.pools);
            pools.zip(&gates[shape.experts()..]).for_each(|(pool, gate)| *pool = LEAD_SCALE * slope[row] * gate);
            for at in (0..cols).step_by(LANES) {
                let leads = load(&self.inputs.leads, row * self.inputs.lead_stride + at);
                store(gates, at, lanes!(|i| slope[row] * leads[i]));
            }
        }
        loss[..self.extent.rows].iter().sum()
    }

    #[inline(always)]
    fn backward<S: Simd>(&mut self, pass: &Pass<S>, carries: &mut [Buffer], to: &mut Gradients) {
        let extent = self.extent;
        let shape = pass.shape;
        let output = pass.shape.output();
        let from = (feed_gates(shape, &self.inputs, &self.layers), &*self.gates);
        pass.matrices.backward(pass.simd, output, extent, from, &mut self.operands[output.layer], to);
        for (at, (layer, carry)) in shape.layers.iter().zip(carries).enumerate().rev() {
            self.layers[at].backward(pass.simd, &layer.kind, extent.rows, to.inputs, carry);
            let from = (feed(&self.inputs, &self.layers[..at]), &*self.layers[at].sums);
            pass.matrices.backward(pass.simd, shape.matrices[at], extent, from, &mut self.operands[at], to);
        }
        if let Some(matrix) = shape.pool_matrix() {
            let pools = &mut self.pools[..extent.rows * matrix.cols];
            pools.iter_mut().zip(to.inputs.iter()).for_each(|(pool, through_layers)| *pool += through_layers);
            let from = ((&*self.inputs.pooled, self.inputs.pooled_stride), &*self.pools);
            pass.matrices.backward(pass.simd, matrix, extent, from, &mut self.operands[matrix.layer], to);
        }
    }
}

/// One thread's room for a sequence.
pub struct Sequence {
    /// One for each tile, made when it is first needed. Scoring needs only the first.
    tiles: Vec<TileActivations>,
    /// Each layer's memory, or on the way back its gradient.
    carries: Vec<Buffer>,
    /// The gradient of a hidden layer's output, or of the pools.
    back: Buffer,
}

impl Sequence {
    pub fn new(shape: &Shape) -> Self {
        let carries: Vec<Buffer> = shape.layers.iter().map(|layer| Buffer::zeros(layer.width)).collect();
        let back =
            Buffer::zeros(TILE_ROWS * carries.iter().map(|carry| carry.len()).fold(padded(shape.pools), usize::max));
        Self { tiles: vec![TileActivations::new(shape)], carries, back }
    }

    fn forget(&mut self) {
        self.carries.iter_mut().for_each(|carry| carry.fill(0.0));
    }

    /// Writes the model's logit for each row of the tiles.
    #[inline(always)]
    pub fn logits<S: Simd>(&mut self, pass: &Pass<S>, source: Source, out: &mut [f32]) {
        self.forget();
        let activations = &mut self.tiles[0];
        for (tile, out) in pass.tiles.read(source.words).zip(out.chunks_mut(TILE_ROWS)) {
            activations.forward::<S, false>(pass, &tile, source.pooled, 0, &mut self.carries);
            for ((out, margin), sign) in out.iter_mut().zip(&activations.margin).zip(&activations.inputs.sign) {
                *out = margin * sign;
            }
        }
    }

    /// Runs the `slot`th sequence of a batch, and returns how many of its tiles have rows.
    #[inline(always)]
    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>, source: Source, slot: usize) -> usize {
        self.forget();
        let mut tiles = 0;
        for tile in pass.tiles.read(source.words) {
            if self.tiles.len() == tiles {
                self.tiles.push(TileActivations::new(pass.shape));
            }
            self.tiles[tiles].forward::<S, true>(
                pass,
                &tile,
                source.pooled,
                slot * pass.tiles.tiles + tiles,
                &mut self.carries,
            );
            tiles += 1;
        }
        tiles
    }

    /// Writes or adds the gradient of those tiles' summed loss, and returns that loss in nats.
    #[inline(always)]
    pub fn backward<S: Simd>(&mut self, pass: &Pass<S>, tiles: usize, gradient: &mut [f32], accumulate: bool) -> f64 {
        self.forget();
        let mut loss = 0.0;
        for (done, activations) in self.tiles[..tiles].iter_mut().rev().enumerate() {
            loss += f64::from(activations.loss_and_gradient(pass.shape));
            let mut to = Gradients { weights: gradient, accumulate: accumulate || done > 0, inputs: &mut self.back };
            activations.backward(pass, &mut self.carries, &mut to);
        }
        loss
    }
}
