//! One sequence forward and backward while it is in cache, a tile at a time.

use mixtrain_runtime::lanes;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::lanes::{LANES, dot, load, padded, store};
use mixtrain_runtime::vector::math::{exp, ln, sigmoid};
use mixtrain_train::tile::{TILE_ROWS, Tile};
use pulp::Simd;

use crate::front::Front;
use crate::inputs::Inputs;
use crate::layers::{Activations, Mask};
use crate::products::{Extent, Gradients, Operands, Pass, Strided};

/// What the forward pass leaves of one tile.
struct TileActivations {
    extent: Extent,
    inputs: Inputs,
    layers: Vec<Activations>,
    gates: Buffer,
    /// For each layer, the output layer last.
    operands: Vec<Operands>,
    /// Each row's logit times its sign.
    margin: [f32; TILE_ROWS],
}

/// The inputs of a layer, each row ending in the constant 1, and their stride.
#[inline(always)]
fn layer_inputs<'a>(inputs: &'a Inputs, below: &'a [Activations]) -> Strided<'a> {
    match below.last() {
        Some(layer) => (&layer.out, layer.hidden + LANES),
        None => (&inputs.inputs, inputs.input_stride),
    }
}

/// The inputs of the output layer, which reads the constant 1 alone if no layer is below it.
#[inline(always)]
fn output_inputs<'a>(shape: &Shape, inputs: &'a Inputs, below: &'a [Activations]) -> Strided<'a> {
    let (values, stride) = layer_inputs(inputs, below);
    (&values[if below.is_empty() { shape.inputs() } else { 0 }..], stride)
}

impl TileActivations {
    fn new(shape: &Shape) -> Self {
        Self {
            extent: Extent::default(),
            inputs: Inputs::new(shape),
            layers: shape.layers.iter().zip(&shape.matrices).map(Activations::new).collect(),
            gates: Buffer::zeros(TILE_ROWS * shape.output().cols),
            operands: shape.matrices[..=shape.layers.len()].iter().map(|&own| Operands::new(shape, own)).collect(),
            margin: [0.0; TILE_ROWS],
        }
    }

    /// `slot` is the tile's place in the batch, for dropout and rounding.
    #[inline(always)]
    fn forward<S: Simd, const TRAIN: bool>(
        &mut self,
        pass: &Pass<S>,
        tile: &Tile,
        slot: usize,
        front: &mut Front,
        cells: &mut [Buffer],
    ) {
        let rows = tile.rows;
        let shape = pass.shape;
        let output = pass.shape.output();
        self.extent = Extent { rows, phase: slot.wrapping_add(pass.dropout.key as usize) };
        self.inputs.fill(shape, tile);
        front.forward(pass, self.extent, tile, &mut self.inputs);
        for (at, carry) in cells.iter_mut().enumerate() {
            let (below, [own, ..]) = self.layers.split_at_mut(at) else { unreachable!("each layer has activations") };
            pass.forward(self.extent, layer_inputs(&self.inputs, below), &mut self.operands[at], &mut own.sums);
            let mask = Mask::new(pass.dropout, slot * TILE_ROWS * own.hidden).filter(|_| TRAIN && at == 0);
            own.forward::<S, TRAIN>(pass.simd, rows, mask, carry);
        }
        let inputs = output_inputs(shape, &self.inputs, &self.layers);
        pass.forward(self.extent, inputs, &mut self.operands[output.layer], &mut self.gates);
        for (row, gates) in self.gates.chunks_exact(output.cols).take(rows).enumerate() {
            let leads = &self.inputs.leads[row * self.inputs.lead_stride..];
            self.margin[row] = self.inputs.margin[row] + dot(gates, leads);
        }
    }

    /// Turns the gates into their gradient, and returns the tile's loss in nats.
    #[inline(always)]
    fn loss_and_gradient(&mut self, shape: &Shape, front: &mut Front) -> f32 {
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
            front.backward_row(row, &gates[shape.experts()..], slope[row]);
            for at in (0..cols).step_by(LANES) {
                let leads = load(&self.inputs.leads, row * self.inputs.lead_stride + at);
                store(gates, at, lanes!(|i| slope[row] * leads[i]));
            }
        }
        loss[..self.extent.rows].iter().sum()
    }

    #[inline(always)]
    fn backward<S: Simd>(&mut self, pass: &Pass<S>, carries: &mut [Buffer], to: &mut Gradients) {
        let shape = pass.shape;
        let inputs = output_inputs(shape, &self.inputs, &self.layers);
        pass.backward(self.extent, inputs, &self.gates, &mut self.operands[shape.layers.len()], to);
        for (at, carry) in carries.iter_mut().enumerate().rev() {
            self.layers[at].backward(pass.simd, self.extent.rows, to.inputs, carry);
            let inputs = layer_inputs(&self.inputs, &self.layers[..at]);
            pass.backward(self.extent, inputs, &self.layers[at].sums, &mut self.operands[at], to);
        }
    }
}

/// One thread's buffers for a sequence.
pub struct Sequence {
    /// One for each tile, made when it is first needed. Scoring needs only the first.
    tiles: Vec<TileActivations>,
    front: Front,
    /// Each layer's memory, or on the way back its gradient.
    carries: Vec<Buffer>,
    /// The gradient of a hidden layer's output, or of the front's.
    back: Buffer,
}

impl Sequence {
    pub fn new(shape: &Shape) -> Self {
        let carries: Vec<Buffer> = shape.layers.iter().map(|layer| Buffer::zeros(layer.width)).collect();
        let widest = carries.iter().map(|carry| carry.len()).fold(padded(shape.front.outputs), usize::max);
        Self {
            tiles: vec![TileActivations::new(shape)],
            front: Front::new(shape),
            carries,
            back: Buffer::zeros(TILE_ROWS * widest),
        }
    }

    fn reset_memory(&mut self) {
        self.carries.iter_mut().for_each(|carry| carry.fill(0.0));
    }

    /// Writes the model's logit for each row of the tiles.
    #[inline(always)]
    pub fn logits<S: Simd>(&mut self, pass: &Pass<S>, out: &mut [f32]) {
        self.reset_memory();
        let activations = &mut self.tiles[0];
        for (tile, out) in pass.tiles.read(pass.source.words).zip(out.chunks_mut(TILE_ROWS)) {
            activations.forward::<S, false>(pass, &tile, 0, &mut self.front, &mut self.carries);
            for ((out, margin), sign) in out.iter_mut().zip(&activations.margin).zip(&activations.inputs.sign) {
                *out = margin * sign;
            }
        }
    }

    /// Runs the `slot`th sequence of a batch, and returns how many of its tiles have rows.
    #[inline(always)]
    pub fn forward<S: Simd>(&mut self, pass: &Pass<S>, slot: usize) -> usize {
        self.reset_memory();
        let mut tiles = 0;
        for tile in pass.tiles.read(pass.source.words) {
            if self.tiles.len() == tiles {
                self.tiles.push(TileActivations::new(pass.shape));
            }
            self.tiles[tiles].forward::<S, true>(
                pass,
                &tile,
                slot * pass.tiles.tiles + tiles,
                &mut self.front,
                &mut self.carries,
            );
            tiles += 1;
        }
        tiles
    }

    /// Writes or adds the gradient of those tiles' summed loss, and returns that loss in nats.
    #[inline(always)]
    pub fn backward<S: Simd>(&mut self, pass: &Pass<S>, tiles: usize, gradient: &mut [f32], accumulate: bool) -> f64 {
        self.reset_memory();
        let mut loss = 0.0;
        for (done, activations) in self.tiles[..tiles].iter_mut().rev().enumerate() {
            loss += f64::from(activations.loss_and_gradient(pass.shape, &mut self.front));
            let mut to = Gradients { weights: gradient, accumulate: accumulate || done > 0, inputs: &mut self.back };
            activations.backward(pass, &mut self.carries, &mut to);
            let tile = pass.tiles.read(pass.source.words).nth(tiles - 1 - done).expect("the forward pass has read it");
            self.front.backward(pass, activations.extent, &tile, &mut to);
        }
        loss
    }
}
