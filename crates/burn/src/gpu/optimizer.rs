//! The optimiser's state on the device, and the launches of one update.

use mixtrain_runtime::layout::Layout;
use mixtrain_simd::{OptimizerState, Update};

use super::kernels::optimizer::{self as kernel, DIRECTION, GRADIENT, OptimizerShape, SCRATCH};
use super::kernels::{THREADS, groups, threads};
use super::network::{Network, launch};
use super::{Buffer, Gpu};
use crate::Result;

pub struct Optimizer {
    gpu: Gpu,
    shape: OptimizerShape,
    state: Buffer,
    sides: Buffer,
    table: Buffer,
}

impl Optimizer {
    pub fn new(gpu: &Gpu, layout: &Layout, state: &OptimizerState) -> Self {
        let (layers, flat, square) = (OptimizerState::layers(layout), layout.flat_len(), state.bases.len());
        let (mut table, mut at) = (Vec::new(), 0);
        for layer in &layers {
            table.extend([layer.offset, layer.rows, layer.cols, at, at + layer.rows.pow(2)].map(|value| value as u32));
            at += layer.rows.pow(2) + layer.cols.pow(2);
        }
        let longest = layers.iter().map(|layer| layer.rows.max(layer.cols)).max().unwrap_or(0);
        Self {
            gpu: gpu.clone(),
            shape: OptimizerShape { flat, square, layers: layers.len(), longest },
            state: gpu.upload(&[&state.first[..], &state.second, &vec![0.0; 4 * flat]].concat()),
            sides: gpu.upload(&[&state.spreads[..], &state.bases, &state.bases].concat()),
            table: gpu.upload(&table),
        }
    }

    pub fn state(&self) -> Result<OptimizerState> {
        let (state, sides, OptimizerShape { flat, square, .. }) =
            (self.gpu.read(&self.state)?, self.gpu.read(&self.sides)?, self.shape);
        Ok(OptimizerState {
            first: state[..flat].to_vec(),
            second: state[flat..2 * flat].to_vec(),
            spreads: sides[..square].to_vec(),
            bases: sides[square..2 * square].to_vec(),
        })
    }

    /// Moves the network's weights against its gradient. Matrices are padded to 16 by 16, so every
    /// launch fills its workgroups exactly.
    pub fn step(&self, network: &Network, update: &Update) {
        let Self { gpu, shape, state, sides, table } = self;
        let (flat, is_rotated) = (shape.flat, shape.square > 0);
        let Update { gradient_scale, clip, rate, weight_decay, betas, corrections, refresh } = *update;
        let rotate = |from: usize, to: usize, copies: usize, left: u32, back: u32| {
            launch!(gpu, kernel::rotate, threads(copies * flat), [state, sides, table], from, to, left, back, *shape);
        };
        launch!(
            gpu,
            kernel::moments,
            threads(flat),
            [network.gradient, network.squares, state],
            gradient_scale,
            clip,
            betas[0],
            corrections[0],
            flat
        );
        if is_rotated {
            launch!(gpu, kernel::observe, threads(shape.square), [state, sides, table], *shape);
            if refresh {
                launch!(gpu, kernel::iterate, threads(shape.square), [sides, table], *shape);
                launch!(gpu, kernel::orthonormalise, groups(2 * shape.layers, THREADS), [sides, table], *shape);
            }
            rotate(GRADIENT, SCRATCH, 2, 1, 0);
            rotate(SCRATCH, GRADIENT, 2, 0, 0);
        }
        launch!(gpu, kernel::normalise, threads(flat), [state], betas[1], corrections[1], flat);
        if is_rotated {
            rotate(DIRECTION, SCRATCH, 1, 1, 1);
            launch!(
                gpu,
                kernel::turn_and_descend,
                threads(flat),
                [state, sides, table, network.weights],
                rate,
                weight_decay,
                *shape
            );
        } else {
            launch!(gpu, kernel::descend, threads(flat), [state, network.weights], rate, weight_decay, flat);
        }
    }
}
