//! The optimiser's state on the device, and the launches of one update.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::Result;
use mixtrain_train::optimizer::{OptimizerState, Update};

use crate::device::{Buffer, Device, grid, launch, threads};
use crate::kernels::bases::{GROUP, iterate, orthonormalise, thread_fours};
use crate::kernels::optimizer::{StepLaunch, descend, observe, rotate_cols, rotate_rows, unrotate_cols, unrotate_rows};
use crate::model::Model;

pub struct Optimizer {
    device: Device,
    matrices: usize,
    /// The lengths in Fours of the weights, and of all the covariance matrices.
    flat: usize,
    square: usize,
    longest: usize,
    table: Buffer,
    first: Buffer,
    second: Buffer,
    work: Buffer,
    rotated: Buffer,
    covariances: Buffer,
    bases: Buffer,
    iterated: Buffer,
}

impl Optimizer {
    pub fn new(device: &Device, shape: &Shape, state: &OptimizerState) -> Result<Self> {
        let flat = shape.flat_len();
        let square = state.bases.len();
        let mut table = Vec::new();
        let mut at = 0;
        for matrix in &shape.matrices {
            let entry = [matrix.offset, matrix.rows, matrix.cols, at, at + matrix.rows.pow(2)];
            table.extend(entry.map(|floats| floats as u32 / 4));
            at += matrix.rows.pow(2) + matrix.cols.pow(2);
        }
        Ok(Self {
            device: device.clone(),
            matrices: shape.matrices.len(),
            flat: flat / 4,
            square: square / 4,
            longest: Self::longest_side(shape),
            table: device.upload(&table)?,
            first: device.upload(&state.first)?,
            second: device.upload(&state.second)?,
            work: device.empty(2 * flat)?,
            rotated: device.empty(if square > 0 { 2 * flat } else { 0 })?,
            covariances: device.upload(&state.covariances)?,
            bases: device.upload(&state.bases)?,
            iterated: device.empty(square)?,
        })
    }

    pub fn longest_side(shape: &Shape) -> usize {
        shape.matrices.iter().map(|matrix| matrix.rows.max(matrix.cols)).fold(1, usize::max)
    }

    pub fn state(&self) -> Result<OptimizerState> {
        let read = |buffer: &Buffer, fours: usize| self.device.read(buffer, 4 * fours);
        Ok(OptimizerState {
            first: read(&self.first, self.flat)?,
            second: read(&self.second, self.flat)?,
            covariances: read(&self.covariances, self.square)?,
            bases: read(&self.bases, self.square)?,
        })
    }

    /// The dispatches of a step without a refresh.
    pub fn dispatches(&self) -> usize {
        if self.square > 0 { 5 } else { 2 }
    }

    /// Moves the model's weights against its gradient, and returns roughly the multiplications that it has queued.
    pub fn step(&self, model: &Model, update: &Update) -> usize {
        let &Self { matrices, flat, square, longest, .. } = self;
        let Self { device, table, first, second, work, rotated, covariances, bases, iterated, .. } = self;
        let Model { weights, halves, gradient, squares, is_rounded, .. } = model;
        let Update { gradient_scale: mean, clip, rate, weight_decay: decay, betas, corrections, refresh } = *update;
        let [beta1, beta2] = betas;
        let [correction1, correction2] = corrections;
        let step =
            || StepLaunch::new(matrices, flat, square, mean, clip, rate, decay, beta1, beta2, correction1, correction2);
        let blocks = |fours: usize| threads(fours / 4);
        launch!(device, observe, blocks(flat + square), [gradient, squares, table, work], [first, covariances], step());
        if square == 0 {
            launch!(device, descend, threads(flat), [work, halves], [second, weights], step(), *is_rounded);
            return 0;
        }
        if refresh {
            launch!(device, iterate, blocks(square), [covariances, bases, table, iterated], [], step());
            let groups = longest / GROUP;
            for group in 0..groups {
                // The first dispatch has no finished group to project out of the others.
                let size = grid(if group == 0 { 1 } else { groups - group }, 2 * matrices);
                launch!(device, orthonormalise, size, [table], [iterated, bases], group, thread_fours(longest));
            }
        }
        launch!(device, rotate_rows, blocks(2 * flat), [work, bases, table, rotated], [], matrices, flat);
        launch!(device, rotate_cols, blocks(flat), [rotated, bases, table, work], [second], step());
        launch!(device, unrotate_rows, blocks(flat), [work, bases, table, rotated], [], matrices, flat);
        launch!(device, unrotate_cols, blocks(flat), [rotated, bases, table, halves], [weights], step(), *is_rounded);
        4 * square * longest * if refresh { 4 } else { 1 }
    }
}
