//! Sending sequences to the device.
//!
//! All the host's threads copy them from the feature cache into one of a few mapped buffers, and append the pooled columns
//! from their blocks. The device takes them from there. So the host copies a row once, and fills one buffer while the
//! device still works through the steps that were queued behind the last.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mixtrain_support::Result;
use mixtrain_train::prepared::Source;
use mixtrain_train::tile::{TILE_ROWS, TileShape};
use rayon::prelude::*;
use wgpu::{BufferDescriptor, BufferUsages, MapMode, PollType, WriteOnly};

use crate::adapter::vulkan;
use crate::device::{Buffer, Device};
use crate::transfer::InFlight;

/// One buffer is being filled, one waits for the device, and a third serves a window that is sent in two pieces.
const BUFFERS: usize = 3;
/// A thread copies about this much at a time.
const SHARE_BYTES: usize = 256 << 10;

/// What an upload cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub bytes: usize,
    /// The time that the host spent copying, without its waits.
    pub copying: Duration,
    /// Whether the device had run out of work when the copying ended.
    pub found_idle: bool,
}

/// One thread's part of a mapped buffer.
struct Share<'a>(WriteOnly<'a, [u8]>);

// SAFETY: it is a unique reference to bytes, as `&mut [u8]` is.
unsafe impl Send for Share<'_> {}

impl Share<'_> {
    fn push<T: bytemuck::Pod>(&mut self, values: &[T]) {
        let mut start = self.0.split_off(..size_of_val(values)).expect("a share has room for its sequences");
        start.copy_from_slice(bytemuck::cast_slice(values));
    }

    /// Writes a sequence, with the pooled columns after each tile.
    fn push_sequence(&mut self, shape: TileShape, source: Source) {
        if shape.appended_words == shape.words {
            return self.push(source.words);
        }
        for tile in source.words.chunks_exact(shape.words) {
            let end = self.0.len() - 4 * shape.appended_words;
            self.push(tile);
            for &number in &tile[shape.numbers..][..TILE_ROWS.min(tile[0] as usize)] {
                source.front_columns.runs(number).for_each(|run| self.push(run));
            }
            self.0.split_off(..self.0.len() - end).expect("the rest is the tile's").fill(0);
        }
    }
}

pub struct Staging {
    device: Device,
    shape: TileShape,
    /// The sequences that a buffer holds.
    capacity: usize,
    /// The buffer that has been in flight the longest comes first.
    buffers: VecDeque<InFlight>,
}

impl Staging {
    /// For pieces of `capacity` sequences, unless the driver refuses the memory.
    pub fn new(device: &Device, shape: TileShape, capacity: usize) -> Option<Self> {
        let size = 4 * (capacity * shape.appended_sequence_words()) as u64;
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let descriptor = BufferDescriptor { label: Some("staging"), size, usage, mapped_at_creation: false };
        let open = device.open();
        let allocate =
            || vulkan::host_buffer(&open.wgpu, &descriptor).or_else(|| Some(open.wgpu.create_buffer(&descriptor)));
        let mapped = |_| Some(InFlight::after(open, &open.try_allocate(allocate)?, MapMode::Write, |_| ()));
        Some(Self {
            device: device.clone(),
            shape,
            capacity,
            buffers: (0..BUFFERS).map(mapped).collect::<Option<_>>()?,
        })
    }

    /// The same, with a window on the device that holds one piece.
    pub fn with_window(device: &Device, shape: TileShape, capacity: usize) -> Result<(Self, Buffer)> {
        let window = device.empty(capacity * shape.appended_sequence_words())?;
        let staging = Self::new(device, shape, capacity);
        Ok((staging.ok_or_else(|| device.open().failure("it has no memory to map"))?, window))
    }

    /// Overwrites the sequences of `target` from the `first` on, after the work that has been queued.
    pub fn send(&mut self, target: &Buffer, first: usize, sources: &[Source], sent: &mut Sent) -> Result<()> {
        let open = self.device.open();
        let shape = self.shape;
        let sequence_bytes = 4 * shape.appended_sequence_words();
        let (target, start) = self.device.raw(target)?;
        // The flush keeps the order of the work, and keeps the device busy while the host copies.
        self.device.flush()?;
        for (first, piece) in (first..).step_by(self.capacity).zip(sources.chunks(self.capacity)) {
            let buffer = self.buffers.pop_front().ok_or_else(|| open.failure("a transfer failed"))?.wait()?;
            let began = Instant::now();
            let mut view = buffer.get_mapped_range_mut(..).map_err(|error| open.failure(error))?;
            let mut rest = view.slice(..);
            let with_share = |sources: &[Source]| rest.split_off(..sources.len() * sequence_bytes).map(Share);
            let share_len = SHARE_BYTES.div_ceil(sequence_bytes);
            let shares: Vec<Share> = piece.chunks(share_len).filter_map(with_share).collect();
            shares.into_par_iter().zip(piece.par_chunks(share_len)).for_each(|(mut share, sources)| {
                sources.iter().for_each(|&source| share.push_sequence(shape, source));
            });
            drop(view);
            buffer.unmap();
            let bytes = piece.len() * sequence_bytes;
            sent.bytes += bytes;
            sent.copying += began.elapsed();
            sent.found_idle |= open.wgpu.poll(PollType::Poll).is_ok_and(|status| status.is_queue_empty());

            let offset = start + (first * sequence_bytes) as u64;
            self.buffers.push_back(InFlight::after(open, &buffer, MapMode::Write, |encoder| {
                encoder.copy_buffer_to_buffer(&buffer, 0, &target, offset, bytes as u64);
            }));
            self.device.count_upload(bytes as u64);
        }
        Ok(())
    }
}
