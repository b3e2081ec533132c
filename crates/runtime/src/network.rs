//! The layers for one row, and the weights that they run on. `header/network.h` is the C twin.

mod dense;
mod learner;
mod product;
mod recurrent;
mod stage;

use self::learner::Learner;
use self::stage::Stage;
use crate::file::Model;
use crate::spec::shape::LEAD_SCALE;
use crate::vector::buffer::Buffer;
use crate::vector::lanes::dot;
use crate::vector::math::{sigmoid, tame};

pub struct Network {
    /// The common weights, and each region's differences.
    sets: Vec<Vec<f32>>,
    weights: Buffer,
    stages: Vec<Stage>,
    experts: usize,
    /// Whether each layer's output is bounded.
    tames: bool,
    learner: Option<Learner>,
    /// The current row's place in the learner's window.
    row: usize,
    /// The last prediction's logit, times the reference's sign.
    margin: f32,
}

impl Network {
    pub fn new(model: &Model) -> Self {
        let (spec, shape) = (model.spec(), model.spec().shape());
        let window = spec.adapt.as_ref().map_or(1, |adapt| adapt.every_rows);
        let stages = shape.matrices.iter().map(|&matrix| {
            let inputs = if matrix.layer == 0 { shape.inputs() } else { matrix.inputs };
            Stage::new(shape.layers.get(matrix.layer).map(|layer| layer.kind.clone()), matrix, inputs, window)
        });
        Self {
            sets: model.sets().to_vec(),
            weights: Buffer::zeros(shape.flat_len()),
            stages: stages.collect(),
            experts: shape.experts(),
            tames: shape.is_deep() || spec.adapt.is_some(),
            learner: spec.adapt.as_ref().map(|adapt| Learner::new(adapt, &shape)),
            row: 0,
            margin: 0.0,
        }
    }

    /// Takes up the weights of a region, or the common ones for 0, and forgets what was learnt.
    pub fn load(&mut self, set: usize) {
        self.weights.copy_from_slice(&self.sets[0]);
        if set > 0 {
            self.weights.iter_mut().zip(&self.sets[set]).for_each(|(weight, difference)| *weight += difference);
        }
        self.row = 0;
        if let Some(learner) = &mut self.learner {
            learner.restart(&mut self.weights);
        }
    }

    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// Where the next row's inputs go.
    #[inline(always)]
    pub fn inputs(&mut self) -> &mut [f32] {
        self.stages[0].inputs_of(self.row)
    }

    /// The last prediction's gates, the bias last.
    pub fn gates(&self) -> &[f32] {
        let output = &self.stages[self.stages.len() - 1];
        &output.sums[self.row * output.matrix.cols..][..=self.experts]
    }

    /// The model's margin, from the reference's. `leads` ends in zeros, up to a whole vector.
    #[inline(always)]
    pub fn forward(&mut self, reference: f32, leads: &[f32], starts_sequence: bool) -> f32 {
        let (row, hidden) = (self.row, self.stages.len() - 1);
        for layer in 0..hidden {
            let (below, above) = self.stages.split_at_mut(layer + 1);
            let stage = &mut below[layer];
            let out = &mut above[0].inputs_of(row)[..stage.matrix.hidden()];
            stage.add_up(&self.weights, row);
            stage.forward(row, starts_sequence, out, self.learner.is_some());
            if self.tames {
                out.iter_mut().for_each(|value| *value = tame(*value));
            }
        }
        self.stages[hidden].add_up(&self.weights, row);
        if let Some(learner) = &mut self.learner {
            learner.starts[row] = starts_sequence;
        }
        let gates = self.stages[hidden].sums_of(row);
        self.margin = reference + (LEAD_SCALE * dot(gates, leads) + gates[self.experts]);
        self.margin
    }

    /// Takes in how the predicted row came out, and makes a step if the window is full.
    #[inline(always)]
    pub fn learn(&mut self, miss: f32, leads: &[f32]) {
        let Some(learner) = &mut self.learner else { return };
        let (slope, output) = (miss - sigmoid(-self.margin), self.stages.len() - 1);
        let gates = self.stages[output].sums_of(self.row);
        gates.fill(0.0);
        gates.iter_mut().zip(leads).for_each(|(gate, lead)| *gate = tame(slope * (LEAD_SCALE * lead)));
        gates[self.experts] = slope;
        self.row += 1;
        if self.row == learner.starts.len() {
            learner.step(&mut self.stages, &mut self.weights);
            self.row = 0;
        }
    }
}
