//! The layers for one row, and the weights that they run on. `header/network.h` is the C twin.

mod dense;
mod front;
mod integer;
mod learner;
mod product;
mod recurrent;
mod stage;

use self::integer::IntegerMatrix;
use self::learner::Learner;
use self::stage::{Stage, WeightSet};
use crate::file::Model;
use crate::inputs::History;
use crate::spec::Shape;
use crate::spec::shape::{LEAD_SCALE, Matrix};
use crate::vector::buffer::Buffer;
use crate::vector::isa::Isa;
use crate::vector::lanes::dot;
use crate::vector::math::{clamp_finite, sigmoid};

pub struct Network {
    shape: Shape,
    sets: Vec<WeightSet>,
    /// The index of the set in use.
    set: usize,
    /// The hidden layers and the output layer.
    stages: Vec<Stage>,
    front: Stage,
    /// What each gate multiplies: the leads, the front's outputs, and then zeros.
    gated: Buffer,
    /// Whether each layer's output is bounded.
    clamps_outputs: bool,
    learner: Option<Learner>,
    /// The current row's place in the learner's window.
    row: usize,
    /// The last prediction's logit, times the reference's sign.
    margin: f32,
}

impl Network {
    pub fn new(model: &Model, isa: Isa) -> Self {
        let spec = model.spec();
        let shape = spec.shape();
        let window = spec.adapt.as_ref().map_or(1, |adapt| adapt.every_rows);
        let stages = shape.matrices[..=shape.layers.len()].iter().map(|&matrix| {
            let inputs = if matrix.layer == 0 { shape.inputs() } else { matrix.inputs };
            Stage::new(shape.layers.get(matrix.layer).map(|layer| layer.kind.clone()), matrix, inputs, window)
        });
        let set = |set: usize| {
            let floats = Buffer::of(&model.whole_set(set));
            let integer = |matrix: &Matrix| {
                let (levels, scales) = model.integers(set, matrix);
                IntegerMatrix::new(matrix, &levels, &scales, &floats, isa)
            };
            let integers = shape.matrices.iter().filter(|_| spec.is_integer()).map(integer).collect();
            WeightSet { floats, integers }
        };
        Self {
            sets: (0..spec.selector.sets()).map(set).collect(),
            set: 0,
            stages: stages.collect(),
            front: Stage::new(None, shape.front_matrix().unwrap_or_default(), shape.front.inputs, 1),
            gated: Buffer::zeros(shape.gates()),
            clamps_outputs: spec.clamps_outputs(),
            learner: spec.adapt.as_ref().map(|adapt| Learner::new(adapt, &shape)),
            row: 0,
            margin: 0.0,
            shape,
        }
    }

    /// Switches to the weights of a region, or the common ones for 0, and discards what was learnt.
    pub fn load(&mut self, set: usize) {
        if let Some(learner) = &mut self.learner {
            learner.undo(&mut self.sets[self.set].floats);
            learner.restart(&mut self.sets[set].floats);
        }
        self.set = set;
        self.row = 0;
    }

    /// Calls [`Self::load`] unless that set is in use already.
    pub fn select(&mut self, set: usize) {
        if set != self.set {
            self.load(set);
        }
    }

    pub fn weights(&self) -> &[f32] {
        &self.sets[self.set].floats
    }

    /// The last prediction's gates, the bias last.
    pub fn gates(&self) -> &[f32] {
        let output = &self.stages[self.stages.len() - 1];
        &output.sums[self.row * output.matrix.cols..][..self.shape.gates()]
    }

    /// The last prediction's inputs of the output layer. They are the last hidden layer's outputs, if there is one.
    pub fn last_hidden(&self) -> &[f32] {
        let output = &self.stages[self.stages.len() - 1];
        &output.inputs[self.row * output.input_stride..]
    }

    /// What the last prediction's gates multiplied, and then zeros.
    pub fn gated(&self) -> &[f32] {
        &self.gated
    }

    /// The model's margin on the row that `history` has observed.
    #[inline(always)]
    pub fn forward(&mut self, history: &History) -> f32 {
        let row = self.row;
        let set = &mut self.sets[self.set];
        let inputs = self.stages[0].inputs_of(row);
        history.write_inputs(inputs);
        self.gated[..history.experts.leads.len()].copy_from_slice(&history.experts.leads);
        for (at, &output) in front::forward(self.shape.front.kind, &mut self.front, history, set).iter().enumerate() {
            inputs[self.shape.front_at() + at] = output;
            self.gated[self.shape.experts() + at] = output;
        }
        let hidden = self.stages.len() - 1;
        let starts_sequence = history.sequence_row == 0;
        for layer in 0..hidden {
            let (below, above) = self.stages.split_at_mut(layer + 1);
            let stage = &mut below[layer];
            let out = &mut above[0].inputs_of(row)[..stage.matrix.hidden()];
            stage.multiply(set, row);
            stage.activate(row, starts_sequence, out, self.learner.is_some());
            if self.clamps_outputs {
                out.iter_mut().for_each(|value| *value = clamp_finite(*value));
            }
        }
        self.stages[hidden].multiply(set, row);
        if let Some(learner) = &mut self.learner {
            learner.starts[row] = starts_sequence;
        }
        let gates = self.stages[hidden].sums_of(row);
        let bias = gates[self.shape.gates() - 1];
        self.margin = history.reference().margin + (LEAD_SCALE * dot(gates, &self.gated) + bias);
        self.margin
    }

    /// Stores the predicted row's gradient at the gates, and takes a learning step if the window is full.
    #[inline(always)]
    pub fn learn(&mut self, miss: f32) {
        let Some(learner) = &mut self.learner else { return };
        let slope = miss - sigmoid(-self.margin);
        let output = self.stages.len() - 1;
        let gates = self.stages[output].sums_of(self.row);
        for (gate, value) in gates.iter_mut().zip(self.gated.iter()) {
            *gate = clamp_finite(slope * (LEAD_SCALE * value));
        }
        gates[self.shape.gates() - 1] = slope;
        self.row += 1;
        if self.row == learner.starts.len() {
            learner.step(&mut self.stages, &mut self.sets[self.set].floats);
            self.row = 0;
        }
    }
}
