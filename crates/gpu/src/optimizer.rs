//! The optimiser's state on the device, and the launches of one update.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::Result;
use mixtrain_train::optimizer::OptimizerState;

use crate::device::{Buffer, Device, grid, groups, launch, launch_for, threads};
use crate::kernels::bands::{BAND_WORDS, SPAN};
use crate::kernels::bases::{self, GROUP, iterate, orthonormalise, thread_fours};
use crate::kernels::optimizer::{self, adam, descend, rotate};
use crate::model::Model;

/// SOAP's work grows with the cube of a side. With a longer side than this, a software adapter takes minutes for what
/// the CPU's own code does in seconds.
const SOFTWARE_SIDE: usize = 512;

/// The most rows of any matrix, and the most columns.
fn longest_sides(shape: &Shape) -> [usize; 2] {
    shape.matrices.iter().fold([0, 0], |[rows, cols], matrix| [rows.max(matrix.rows), cols.max(matrix.cols)])
}

pub struct Optimizer {
    device: Device,
    /// The lengths of the weights, and of all the covariance matrices.
    flat: usize,
    square: usize,
    most_cols: usize,
    longest: usize,
    /// The kernels' table of bands, with how many are of the matrices' rows, and how many it has in all.
    bands: Buffer,
    matrix_bands: usize,
    all_bands: usize,
    sides: Buffer,
    side_count: usize,
    first: Buffer,
    second: Buffer,
    work: Buffer,
    covariances: Buffer,
    bases: Buffer,
    iterated: Buffer,
}

impl Optimizer {
    /// Whether the device can take this model's updates, and in good time.
    pub fn suits(device: &Device, shape: &Shape, state: &OptimizerState) -> bool {
        let [rows, cols] = longest_sides(shape);
        let is_slow = device.is_software && rows.max(cols) > SOFTWARE_SIDE;
        let bytes = bases::workgroup_bytes(rows.max(cols)).max(optimizer::workgroup_bytes(cols));
        state.bases.is_empty() || (!is_slow && bytes <= device.workgroup_bytes)
    }

    pub fn new(device: &Device, shape: &Shape, state: &OptimizerState) -> Result<Self> {
        let in_fours = |floats: usize| floats as u32 / 4;
        let [mut of_rows, mut of_cols]: [Vec<[u32; BAND_WORDS]>; 2] = Default::default();
        let mut sides = Vec::new();
        let mut left = 0;
        for matrix in &shape.matrices {
            let right = left + matrix.rows.pow(2);
            let band = |first: usize| [matrix.offset, matrix.rows, matrix.cols, left, right, first].map(in_fours);
            of_rows.extend((0..matrix.rows).step_by(4).map(band));
            of_cols.extend((0..matrix.cols).step_by(4).map(band));
            sides.extend([left, matrix.rows, right, matrix.cols].map(in_fours));
            left = right + matrix.cols.pow(2);
        }
        let flat = shape.flat_len();
        let square = state.bases.len();
        let [most_rows, most_cols] = longest_sides(shape);
        Ok(Self {
            device: device.clone(),
            flat,
            square,
            most_cols,
            longest: most_rows.max(most_cols),
            matrix_bands: of_rows.len(),
            all_bands: of_rows.len() + of_cols.len(),
            bands: device.upload([of_rows, of_cols].concat().as_flattened())?,
            sides: device.upload(&sides)?,
            side_count: 2 * shape.matrices.len(),
            first: device.upload(&state.first)?,
            second: device.upload(&state.second)?,
            work: device.empty(if square > 0 { flat } else { 0 })?,
            covariances: device.upload(&state.covariances)?,
            bases: device.upload(&state.bases)?,
            iterated: device.empty(square)?,
        })
    }

    pub fn state(&self) -> Result<OptimizerState> {
        Ok(OptimizerState {
            first: self.device.read(&self.first, self.flat)?,
            second: self.device.read(&self.second, self.flat)?,
            covariances: self.device.read(&self.covariances, self.square)?,
            bases: self.device.read(&self.bases, self.square)?,
        })
    }

    /// The dispatches of a step without a refresh.
    pub fn dispatches(&self) -> usize {
        if self.square > 0 { 2 } else { 1 }
    }

    /// Roughly the multiplications of a step.
    pub fn work(&self, refresh: bool) -> usize {
        self.square * self.longest * if refresh { 4 } else { 1 }
    }

    /// Moves the model's weights against its gradient, by the schedule's current update.
    pub fn step(&self, model: &Model, schedule: &Buffer, refresh: bool) {
        let &Self { matrix_bands, all_bands, most_cols, .. } = self;
        let Self { device, bands, first, second, work, covariances, bases, .. } = self;
        let Model { weights, operands, gradient, squares, .. } = model;
        if self.square == 0 {
            let fours = self.flat / 4;
            let size = threads(fours);
            return launch_for!(
                model,
                device,
                adam,
                size,
                [gradient, squares, schedule, operands],
                [first, second, weights],
                fours
            );
        }
        let launch_rotate = |first_group: usize, count: usize| {
            launch!(
                device,
                rotate,
                groups(count),
                [gradient, squares, schedule, bands, bases, first],
                [work, second, covariances],
                first_group,
                matrix_bands,
                most_cols
            );
        };
        // New bases need this step's covariances, and the rotations need the new bases. Otherwise both run at once.
        if refresh {
            launch_rotate(matrix_bands, all_bands);
            self.refresh_bases();
            launch_rotate(0, matrix_bands);
        } else {
            launch_rotate(0, matrix_bands + all_bands);
        }
        let size = grid(matrix_bands, most_cols.div_ceil(4 * SPAN));
        launch_for!(
            model,
            device,
            descend,
            size,
            [gradient, squares, schedule, bands, bases, work, operands],
            [first, weights]
        );
    }

    fn refresh_bases(&self) {
        let Self { device, bands, sides, covariances, bases, iterated, .. } = self;
        launch!(device, iterate, groups(self.all_bands), [covariances, bases, bands, iterated], [], self.matrix_bands);
        let groups = self.longest / GROUP;
        for group in 0..groups {
            // The first dispatch has no finished group to project out of the others.
            let size = grid(if group == 0 { 1 } else { groups - group }, self.side_count);
            launch!(device, orthonormalise, size, [sides], [iterated, bases], group, thread_fours(self.longest));
        }
    }
}
