//! The optimiser's state on the device, and the launches of one update.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::Result;
use mixtrain_train::optimizer::{OptimizerState, Update};

use crate::device::{Buffer, Device, grid, launch, threads};
use crate::kernels::{bases, optimizer as kernel};
use crate::model::Model;

pub struct Optimizer {
    device: Device,
    matrices: usize,
    /// The Fours of the weights, and of all sides.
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

    /// Roughly the multiplications of a step.
    pub fn work(&self, update: &Update) -> usize {
        4 * self.square * self.longest * if update.refresh { 4 } else { 1 }
    }

    /// Moves the model's weights against its gradient.
    pub fn step(&self, model: &Model, update: &Update) {
        let &Self { matrices, flat, square, .. } = self;
        let Self { device, table, first, second, work, rotated, covariances, bases, .. } = self;
        let Update { gradient_scale, clip, rate, weight_decay, betas, corrections, refresh } = *update;
        launch!(
            device,
            kernel::observe,
            threads((flat + square) / 4),
            [model.gradient, model.squares, table, work],
            [first, covariances],
            matrices,
            flat,
            square,
            gradient_scale,
            clip,
            betas[0],
            corrections[0]
        );
        if square == 0 {
            return launch!(
                device,
                kernel::descend,
                threads(flat),
                [work, model.halves],
                [second, model.weights],
                flat,
                betas[1],
                corrections[1],
                rate,
                weight_decay,
                model.is_rounded
            );
        }
        if refresh {
            self.refresh();
        }
        launch!(device, kernel::rotate_rows, threads(flat / 2), [work, bases, table, rotated], [], matrices, flat);
        launch!(
            device,
            kernel::rotate_columns,
            threads(flat / 4),
            [rotated, bases, table, work],
            [second],
            matrices,
            flat,
            betas[1],
            corrections[1]
        );
        launch!(device, kernel::unrotate_rows, threads(flat / 4), [work, bases, table, rotated], [], matrices, flat);
        launch!(
            device,
            kernel::unrotate_columns,
            threads(flat / 4),
            [rotated, bases, table, model.halves],
            [model.weights],
            matrices,
            flat,
            rate,
            weight_decay,
            model.is_rounded
        );
    }

    fn refresh(&self) {
        let &Self { matrices, square, longest, .. } = self;
        let Self { device, table, covariances, bases, iterated, .. } = self;
        launch!(
            device,
            bases::iterate,
            threads(square / 4),
            [covariances, bases, table, iterated],
            [],
            matrices,
            square
        );
        let groups = longest / bases::GROUP;
        for group in 0..groups {
            // The first dispatch has no finished group to take out of the others.
            let size = grid(if group == 0 { 1 } else { groups - group }, 2 * matrices);
            launch!(device, bases::orthonormalise, size, [table], [iterated, bases], group, bases::share(longest));
        }
    }
}
