//! Sending sequences to the device.
//!
//! All the host's threads copy them from the feature cache into one of a few mapped buffers, and the device takes them
//! from there. So the host copies a row once, allocates nothing, and fills one buffer while the device still works
//! through the steps that were queued behind the last.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use mixtrain_support::Result;
use rayon::prelude::*;
use wgpu::{BufferAsyncError, BufferDescriptor, BufferUsages, MapMode, PollType, SubmissionIndex, WriteOnly};

use crate::connection::FAULT_CHECK_INTERVAL;
use crate::device::{Buffer, Device};

/// One buffer is being filled, one waits for the device, and a third serves a window that is sent in two pieces.
const BUFFERS: usize = 3;
/// What a thread copies at a time.
const PAGE_BYTES: usize = 64 << 10;

struct Mapped {
    buffer: wgpu::Buffer,
    /// The submitted copy out of the buffer, and the channel that reports when it is mapped again.
    in_flight: Option<(SubmissionIndex, Receiver<Result<(), BufferAsyncError>>)>,
}

/// What an upload cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sent {
    pub bytes: usize,
    /// The time that the host spent copying, without its waits.
    pub copying: Duration,
    /// Whether the device had run out of work when the copying ended.
    pub found_idle: bool,
}

pub struct Staging {
    device: Device,
    /// The size of a buffer.
    bytes: usize,
    /// The buffer that has been in flight the longest comes first.
    buffers: VecDeque<Mapped>,
}

/// Fills a page with the bytes of equally long `sequences`, from byte `first` of their concatenation on.
fn fill(mut page: WriteOnly<[u8]>, sequences: &[&[u32]], first: usize) {
    let length = size_of_val(sequences[0]);
    let mut skipped = first % length;
    let mut filled = 0;
    for sequence in sequences.iter().skip(first / length) {
        let count = (length - skipped).min(page.len() - filled);
        page.slice(filled..filled + count).copy_from_slice(&bytemuck::cast_slice(sequence)[skipped..][..count]);
        filled += count;
        skipped = 0;
        if filled == page.len() {
            break;
        }
    }
}

impl Staging {
    /// For pieces of `words`, unless the driver refuses the memory.
    pub fn new(device: &Device, words: usize) -> Option<Self> {
        let bytes = (4 * words.max(1)).next_multiple_of(PAGE_BYTES);
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let descriptor =
            BufferDescriptor { label: Some("staging"), size: bytes as u64, usage, mapped_at_creation: true };
        let open = device.open();
        let mapped =
            |_| open.try_allocate(|| Some(Mapped { buffer: open.wgpu.create_buffer(&descriptor), in_flight: None }));
        Some(Self { device: device.clone(), bytes, buffers: (0..BUFFERS).map(mapped).collect::<Option<_>>()? })
    }

    /// The next buffer, once the device has done with it.
    fn take(&mut self) -> Result<wgpu::Buffer> {
        let open = self.device.open();
        let Mapped { buffer, in_flight } = self.buffers.pop_front().ok_or_else(|| open.failure("a transfer failed"))?;
        let Some((copy, mapped)) = in_flight else { return Ok(buffer) };
        let wait = PollType::Wait { submission_index: Some(copy), timeout: None };
        open.wgpu.poll(wait).map_err(|error| open.failure(error))?;
        // CubeCL polls too, so its thread may be the one that runs the mapping's callback.
        loop {
            match mapped.recv_timeout(FAULT_CHECK_INTERVAL) {
                Ok(outcome) => return outcome.map(|()| buffer).map_err(|error| open.failure(error)),
                Err(RecvTimeoutError::Timeout) => open.check()?,
                Err(error) => return Err(open.failure(error)),
            }
        }
    }

    /// Overwrites `target` from the word `start` on with equally long `sequences`, after the work that has been queued.
    pub fn send(&mut self, target: &Buffer, start: usize, sequences: &[&[u32]], sent: &mut Sent) -> Result<()> {
        let open = self.device.open();
        let (target, offset) = self.device.raw(target)?;
        // The flush keeps the order of the work, and keeps the device busy while the host copies.
        open.client.flush().map_err(|error| open.failure(error))?;
        let all_bytes = sequences.len() * sequences.first().map_or(0, |sequence| size_of_val(*sequence));
        for first in (0..all_bytes).step_by(self.bytes) {
            let bytes = self.bytes.min(all_bytes - first);
            let buffer = self.take()?;
            let began = Instant::now();
            let mut view = buffer.get_mapped_range_mut(..).map_err(|error| open.failure(error))?;
            let pages = view.slice(..bytes.next_multiple_of(PAGE_BYTES)).into_chunks::<PAGE_BYTES>().0;
            let pages = Vec::from_iter(pages).into_par_iter().enumerate();
            pages.for_each(|(index, page)| fill(page.into(), sequences, first + index * PAGE_BYTES));
            drop(view);
            buffer.unmap();
            sent.bytes += bytes;
            sent.copying += began.elapsed();
            sent.found_idle |= open.wgpu.poll(PollType::Poll).is_ok_and(|status| status.is_queue_empty());

            let mut encoder = open.wgpu.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
            encoder.copy_buffer_to_buffer(&buffer, 0, &target, offset + (4 * start + first) as u64, bytes as u64);
            let copy = open.queue.submit([encoder.finish()]);
            let (sender, mapped) = channel();
            buffer.map_async(MapMode::Write, .., move |outcome| drop(sender.send(outcome)));
            self.buffers.push_back(Mapped { buffer, in_flight: Some((copy, mapped)) });
            self.device.count_upload(bytes as u64);
        }
        Ok(())
    }
}
