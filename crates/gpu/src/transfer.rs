//! Copies between the device's buffers and mapped ones.
//!
//! They go to wgpu directly. While one of CubeCL's own read-backs is pending, a thread of its polls without a pause, and
//! a run always has one pending.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use mixtrain_support::Result;
use wgpu::{BufferAsyncError, BufferDescriptor, BufferUsages, MapMode, PollType, SubmissionIndex};

use crate::connection::{FAULT_CHECK_INTERVAL, Open};
use crate::device::{Buffer, Device};

/// A buffer that the host may use once the device has done with it.
pub struct InFlight {
    open: &'static Open,
    buffer: wgpu::Buffer,
    submission: SubmissionIndex,
    mapped: Receiver<Result<(), BufferAsyncError>>,
}

impl InFlight {
    /// Submits what `encode` records, and asks for `buffer` to be mapped after it.
    pub fn after(
        open: &'static Open,
        buffer: &wgpu::Buffer,
        mode: MapMode,
        encode: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Self {
        let mut encoder = open.wgpu.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        encode(&mut encoder);
        let submission = open.queue.submit([encoder.finish()]);
        let (sender, mapped) = channel();
        buffer.map_async(mode, .., move |outcome| drop(sender.send(outcome)));
        Self { open, buffer: buffer.clone(), submission, mapped }
    }

    /// Waits until the buffer is mapped.
    pub fn wait(self) -> Result<wgpu::Buffer> {
        let Self { open, buffer, submission, mapped } = self;
        let wait = PollType::Wait { submission_index: Some(submission), timeout: None };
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
}

/// A read-back that is in progress.
pub struct Reading(InFlight);

impl Reading {
    pub fn start(device: &Device, source: &Buffer, words: usize) -> Result<Self> {
        let (source, offset) = device.raw(source)?;
        device.flush()?;
        let size = 4 * words as u64;
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let descriptor = BufferDescriptor { label: Some("read-back"), size, usage, mapped_at_creation: false };
        let buffer = device.open().wgpu.create_buffer(&descriptor);
        let copy =
            |encoder: &mut wgpu::CommandEncoder| encoder.copy_buffer_to_buffer(&source, offset, &buffer, 0, size);
        Ok(Self(InFlight::after(device.open(), &buffer, MapMode::Read, copy)))
    }

    pub fn finish(self) -> Result<Vec<f32>> {
        let open = self.0.open;
        let buffer = self.0.wait()?;
        let bytes = buffer.get_mapped_range(..).map_err(|error| open.failure(error))?;
        Ok(bytemuck::pod_collect_to_vec(&bytes))
    }
}
