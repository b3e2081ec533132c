//! The activations of the native layers, a file to each kind. The general kernels and the fused one both call them.
//!
//! ```text
//! space   a layer's rows, as in `sites`
//! ```
//!
//! A thread takes one Four of units through a run of rows. The run of a kind that remembers is a whole sequence or
//! a slice of one, and its memory is handed from run to run; any other kind's is a single row.

mod dense;
mod recurrent;

use burn::cubecl;
use burn::cubecl::prelude::*;
use mixtrain_runtime::spec::Kind;

use super::math::{Four, Stored};
use super::sites::{Mask, Site};

/// A kind that has kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Native {
    #[default]
    Dense,
    Recurrent,
}

impl Native {
    pub fn new(kind: &Kind) -> Option<Self> {
        match kind {
            Kind::Dense => Some(Self::Dense),
            Kind::Recurrent => Some(Self::Recurrent),
            Kind::Foreign { .. } => None,
        }
    }

    /// Whether a row depends on those before it.
    pub fn remembers(self) -> bool {
        self == Self::Recurrent
    }
}

/// From sums to outputs, and from the memory before the run to that after it.
#[cube]
pub fn forward<E: Float>(
    space: &mut [Stored<E>],
    first: usize,
    rows: usize,
    unit: usize,
    memory: Four,
    mask: &Mask,
    #[comptime] kind: Native,
    #[comptime] site: Site,
) -> Four {
    if unit < site.constant {
        let mut constant = Four::new(0.0);
        constant.insert(0usize, select(unit == 0, 1.0f32, 0.0f32));
        for row in first..first + rows {
            space[row * site.stride + comptime!(site.outputs + site.hidden) + unit] = Stored::<E>::cast_from(constant);
        }
    }
    match kind {
        Native::Dense => {
            dense::forward::<E>(space, first, unit, mask, site);
            memory
        }
        Native::Recurrent => recurrent::forward::<E>(space, first, rows, unit, memory, mask, site),
    }
}

/// From the outputs' gradient to the sums', and from the gradient of the memory after the run to that of `memory`.
#[cube]
pub fn backward<E: Float>(
    space: &mut [Stored<E>],
    first: usize,
    rows: usize,
    unit: usize,
    memory: Four,
    later: Four,
    mask: &Mask,
    #[comptime] kind: Native,
    #[comptime] site: Site,
) -> Four {
    match kind {
        Native::Dense => {
            dense::backward::<E>(space, first, unit, site);
            later
        }
        Native::Recurrent => recurrent::backward::<E>(space, first, rows, unit, memory, later, mask, site),
    }
}
