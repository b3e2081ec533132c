//! What changes from step to step. It lies on the device, so that every step is launched alike, and can be replayed.
//!
//! ```text
//! schedule   u32 [1]                  the counter: the passes that have ended
//!            Entry [SCHEDULE_LEN]     a pass reads the entry after the counter's, and the optimiser the counter's own
//! ```
//!
//! The last kernel of a pass reads no entry, so it can advance the counter.

use std::mem::offset_of;

use burn::cubecl;
use burn::cubecl::prelude::*;
use bytemuck::{Pod, Zeroable};

use super::dropout::Mask;
use super::math::{Four, lane_sum};
use crate::geometry::THREADS;

/// The entries of a schedule. The counter wraps around at this number.
pub const SCHEDULE_LEN: usize = 64;
/// The length of the whole buffer.
pub const SCHEDULE_WORDS: usize = 1 + SCHEDULE_LEN * ENTRY_WORDS;

/// The values of one pass, and of the update that may follow it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// The pass's first tile in the window.
    pub first_tile: u32,
    /// Its [`Mask`].
    pub key: u32,
    pub threshold: u32,
    pub gain: f32,
    /// An `Update`'s gradient scale, clip, rate, weight decay, two betas and two corrections.
    pub update: [f32; 8],
}

/// The threads that read the gradient's squared norm.
pub const SHARES: usize = 8;
const ENTRY_WORDS: usize = size_of::<Entry>() / 4;
const KEY: usize = offset_of!(Entry, key) / 4;
const THRESHOLD: usize = offset_of!(Entry, threshold) / 4;
const GAIN: usize = offset_of!(Entry, gain) / 4;
const UPDATE: usize = offset_of!(Entry, update) / 4;

/// An update, as the optimiser's kernels use it.
#[derive(CubeType)]
pub struct Step {
    /// The factor that turns the summed gradient into the clipped mean.
    pub scale: Four,
    pub rate: f32,
    pub decay: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub correction1: f32,
    pub correction2: f32,
}

#[cube]
pub fn advance(schedule: &mut [u32]) {
    schedule[0] = (schedule[0] + 1) % comptime!(SCHEDULE_LEN as u32);
}

/// The word at which the current pass's entry starts.
#[cube]
fn pass_entry(schedule: &[u32]) -> usize {
    1 + (schedule[0] as usize + 1) % SCHEDULE_LEN * ENTRY_WORDS
}

#[cube]
pub fn first_tile(schedule: &[u32]) -> usize {
    schedule[pass_entry(schedule)] as usize
}

#[cube]
pub fn mask(schedule: &[u32]) -> Mask {
    let at = pass_entry(schedule);
    Mask { key: schedule[at + KEY], threshold: schedule[at + THRESHOLD], gain: f32::reinterpret(schedule[at + GAIN]) }
}

#[cube]
fn update_value(schedule: &[u32], #[comptime] index: usize) -> f32 {
    f32::reinterpret(schedule[schedule[0] as usize * ENTRY_WORDS + comptime!(1 + UPDATE + index)])
}

/// The update after the last pass. `squares` has the parts of the summed gradient's squared norm, which the whole workgroup
/// adds up.
#[cube]
pub fn step(schedule: &[u32], squares: &[Four]) -> Step {
    let mut shares = Shared::<[Four]>::new_slice(SHARES);
    if (UNIT_POS as usize) < SHARES {
        let mut share = Four::new(0.0);
        #[unroll]
        for turn in 0..comptime!(THREADS / 4 / SHARES) {
            share += squares[comptime!(turn * SHARES) + UNIT_POS as usize];
        }
        shares[UNIT_POS as usize] = share;
    }
    sync_cube();
    let mut squared = Four::new(0.0);
    #[unroll]
    for share in 0..SHARES {
        squared += shares[share];
    }
    let mean = update_value(schedule, 0usize);
    let norm = max(f32::sqrt(lane_sum(squared)) * mean, 1e-30);
    Step {
        scale: Four::new(mean * min(update_value(schedule, 1usize) / norm, 1.0)),
        rate: update_value(schedule, 2usize),
        decay: update_value(schedule, 3usize),
        beta1: update_value(schedule, 4usize),
        beta2: update_value(schedule, 5usize),
        correction1: update_value(schedule, 6usize),
        correction2: update_value(schedule, 7usize),
    }
}
