//! The optimiser's state on the device, and the launches of one update.

use mixtrain_runtime::spec::Shape;
use mixtrain_train::Result;
use mixtrain_train::optimizer::{OptimizerState, Update};

use super::kernels::{THREADS, bases, optimizer as kernel};
use super::link::{Buffer, Link, groups, launch, threads};
use super::model::Model;

/// Bounds a panel's vectors squared, times their length: the work that falls to one workgroup in one dispatch.
const PANEL_WORK: usize = 1 << 23;

pub struct Optimizer {
    link: Link,
    matrices: usize,
    /// The Fours of the weights, and of all sides.
    flat: usize,
    square: usize,
    /// The longest side, and the vectors that are made orthonormal at a time.
    longest: usize,
    pub panel: usize,
    table: Buffer,
    first: Buffer,
    second: Buffer,
    work: Buffer,
    turned: Buffer,
    spreads: Buffer,
    bases: Buffer,
    pulled: Buffer,
}

impl Optimizer {
    pub fn new(link: &Link, shape: &Shape, state: &OptimizerState) -> Result<Self> {
        let (flat, square, mut table, mut at) = (shape.flat_len(), state.bases.len(), Vec::new(), 0);
        for matrix in &shape.matrices {
            let entry = [matrix.offset, matrix.rows, matrix.cols, at, at + matrix.rows.pow(2)];
            table.extend(entry.map(|floats| floats as u32 / 4));
            at += matrix.rows.pow(2) + matrix.cols.pow(2);
        }
        let longest = shape.matrices.iter().map(|matrix| matrix.rows.max(matrix.cols)).fold(1, usize::max);
        Ok(Self {
            link: link.clone(),
            matrices: shape.matrices.len(),
            flat: flat / 4,
            square: square / 4,
            longest,
            panel: (PANEL_WORK / longest).isqrt().min(THREADS),
            table: link.upload(&table)?,
            first: link.upload(&state.first)?,
            second: link.upload(&state.second)?,
            work: link.empty(2 * flat)?,
            turned: link.empty(if square > 0 { 2 * flat } else { 0 })?,
            spreads: link.upload(&state.spreads)?,
            bases: link.upload(&state.bases)?,
            pulled: link.empty(square)?,
        })
    }

    pub fn state(&self) -> Result<OptimizerState> {
        let read = |buffer: &Buffer, fours: usize| self.link.read(buffer, 4 * fours);
        Ok(OptimizerState {
            first: read(&self.first, self.flat)?,
            second: read(&self.second, self.flat)?,
            spreads: read(&self.spreads, self.square)?,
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
        let Self { link, table, first, second, work, turned, spreads, bases, .. } = self;
        let Update { gradient_scale, clip, rate, weight_decay, betas, corrections, refresh } = *update;
        launch!(
            link,
            kernel::observe,
            threads((flat + square) / 4),
            [model.gradient, model.squares, table, work],
            [first, spreads],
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
                link,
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
        launch!(link, kernel::turn_rows, threads(flat / 2), [work, bases, table, turned], [], matrices, flat);
        launch!(
            link,
            kernel::turn_columns,
            threads(flat / 4),
            [turned, bases, table, work],
            [second],
            matrices,
            flat,
            betas[1],
            corrections[1]
        );
        launch!(link, kernel::return_rows, threads(flat / 4), [work, bases, table, turned], [], matrices, flat);
        launch!(
            link,
            kernel::return_columns,
            threads(flat / 4),
            [turned, bases, table, model.halves],
            [model.weights],
            matrices,
            flat,
            rate,
            weight_decay,
            model.is_rounded
        );
    }

    fn refresh(&self) {
        let &Self { matrices, square, longest, panel, .. } = self;
        let (Self { link, table, spreads, bases, pulled, .. }, sides) = (self, 2 * matrices);
        launch!(link, bases::iterate, threads(square / 4), [spreads, bases, table, pulled], [], matrices, square);
        for first in (0..longest).step_by(panel) {
            launch!(link, bases::orthonormalise, groups(sides), [table], [pulled, bases], first, panel);
            let later = longest.saturating_sub(first + panel);
            if later > 0 {
                launch!(
                    link,
                    bases::project,
                    threads(sides * later),
                    [table, bases],
                    [pulled],
                    first,
                    panel,
                    later,
                    sides
                );
                // A driver's watchdog times a submission, so each panel has its own. A fault shows at the next wait.
                drop(link.open().client.flush());
            }
        }
    }
}
