//! Buffers on the device. Every transfer and every launch goes through here.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use burn::cubecl::bytes::Bytes;
use burn::cubecl::features::{MmaConfig, TypeUsage};
use burn::cubecl::ir::{DeviceProperties, ElemType, FloatKind};
use burn::cubecl::prelude::{BufferArg, CubeCount, CubeDim};
use burn::cubecl::server::Handle;
use burn::cubecl::wgpu::{AutoCompiler, WgpuServer};
use mixtrain_support::Result;
use wgpu::PollType;

use crate::adapter::{Adapter, Language};
use crate::connection::{Connection, Open};
use crate::geometry::{Fragment, THREADS};
use crate::kernels::buffers;
use crate::plan::DispatchPlan;
use crate::transfer::Reading;

/// The most workgroups that every adapter takes in a launch.
pub const MAX_GROUPS: usize = 65535;
/// What the training data leaves free on a card, for validation and for the driver.
const RESERVE_BYTES: u64 = 1 << 30;
/// The budget for training data on an adapter that reports no size.
const DEFAULT_BUDGET_BYTES: u64 = 4 << 30;
/// llvmpipe silently ends a thread's loops after 65,535 iterations in all. A fused pass stays well under that limit
/// with up to this many weights.
const SOFTWARE_FUSED_WEIGHTS: usize = 1 << 20;
/// lavapipe runs a loop's body once more after its end, and still makes the loads that all threads share. SPIR-V kernels
/// have no bounds, so there a buffer is followed by this much, which is more than any such loop's stride.
const SOFTWARE_SLACK_BYTES: usize = 64 << 10;

/// Launches a kernel. Buffers in the first list are read or written, and those in the second are both.
macro_rules! launch {
    ($device:expr, $($kernel:ident)::+ $(<$kind:ty>)?, $size:expr, [$($once:expr),*], [$($twice:expr),*] $(, $argument:expr)*) => {{
        let (count, dim) = $size;
        $device.count_launch(&[$($once.words(),)* $(2 * $twice.words(),)*]);
        let client = &$device.open().client;
        // SAFETY: a kernel's buffers are allocated from the plan that it is compiled for, and in the layout that it states.
        unsafe { $($kernel)::+::launch_unchecked$(::<$kind>)?(client, count, dim $(, $once.arg())* $(, $twice.arg())* $(, $argument)*) }
    }};
}
pub(crate) use launch;

/// Launches a kernel that writes a model's operands, in their precision.
macro_rules! launch_for {
    ($model:expr, $device:expr, $($kernel:ident)::+, $($rest:tt)*) => {
        match $model.is_half {
            true => $crate::device::launch!($device, $($kernel)::+<burn::tensor::f16>, $($rest)*),
            false => $crate::device::launch!($device, $($kernel)::+<f32>, $($rest)*),
        }
    };
}
pub(crate) use launch_for;

/// A launch of `count` whole workgroups.
pub fn groups(count: usize) -> (CubeCount, CubeDim) {
    grid(count, 1)
}

/// A launch of `x` by `y` whole workgroups.
pub fn grid(x: usize, y: usize) -> (CubeCount, CubeDim) {
    (CubeCount::Static(x as u32, y as u32, 1), CubeDim::new_1d(THREADS as u32))
}

/// A launch of at least `count` threads. Small workgroups spread a small batch over the whole device.
pub fn threads(count: usize) -> (CubeCount, CubeDim) {
    let size = if count > 64 * MAX_GROUPS { THREADS } else { 64 };
    (CubeCount::Static(count.div_ceil(size) as u32, 1, 1), CubeDim::new_1d(size as u32))
}

/// Counts of transfers, for the tests and the benchmark.
#[derive(Debug, Default)]
pub struct Traffic {
    pub uploaded_bytes: AtomicU64,
    pub read_backs: AtomicU64,
    /// The whole of every buffer of every launch, and twice if the kernel both reads and writes it.
    pub bound_bytes: AtomicU64,
}

/// A device array of 32-bit words.
#[derive(Clone)]
pub struct Buffer(Handle);

impl Buffer {
    pub fn words(&self) -> usize {
        self.0.size_in_used() as usize / 4
    }

    /// The buffer as a kernel's argument.
    pub fn arg(&self) -> BufferArg {
        // SAFETY: the length is the handle's own.
        unsafe { BufferArg::from_raw_parts(self.0.clone(), self.words()) }
    }

    /// CubeCL moves the whole of any handle that it is given, so a transfer gets a handle to its own words alone.
    fn part(&self, start: usize, words: usize) -> Handle {
        self.0.clone().offset_start(4 * start as u64).offset_end(4 * (self.words() - start - words) as u64)
    }
}

/// The adapter's largest product of f16 into f32 whose sides divide a strip's 16 columns.
fn fragment(properties: &DeviceProperties) -> Option<Fragment> {
    let [half, single] = [FloatKind::F16, FloatKind::F32].map(ElemType::Float);
    let is_usable = |product: &&MmaConfig| {
        let has_sides = [product.m, product.n, product.k].iter().all(|side| [8, 16].contains(side));
        has_sides && [product.a_type, product.b_type, product.cd_type] == [half, half, single]
    };
    let sides =
        properties.features.matmul.cmma.iter().filter(is_usable).map(|product| [product.m, product.n, product.k]);
    let [m, n, k] = sides.max_by_key(|&[m, n, k]| (m * n * k, m, n))?.map(|side| side as usize);
    let lanes = properties.hardware.plane_size_max as usize;
    let has_buffers = properties.type_usage(half).contains(TypeUsage::Buffer);
    (has_buffers && THREADS.is_multiple_of(lanes)).then_some(Fragment { m, n, k, lanes })
}

/// An open adapter, and its limits.
#[derive(Clone)]
pub struct Device {
    pub connection: Arc<Connection>,
    /// The most bytes in one buffer.
    pub buffer_bytes: usize,
    /// The most bytes in a workgroup's memory.
    pub workgroup_bytes: usize,
    /// The cooperative matrices that products may be taken with. WGSL has none.
    pub fragment: Option<Fragment>,
    pub is_software: bool,
    pub traffic: Arc<Traffic>,
}

impl Device {
    pub fn new(adapter: &Adapter, language: Language) -> Result<Self> {
        let connection = Arc::new(Connection::new(adapter, language)?);
        let limits = connection.0.wgpu.limits();
        let mut device = Self {
            fragment: fragment(connection.0.client.properties()),
            connection,
            buffer_bytes: limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 30) as usize,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            is_software: adapter.software,
            traffic: Arc::default(),
        };
        device.buffer_bytes -= device.slack_bytes();
        Ok(device)
    }

    /// The unused bytes that follow each buffer.
    fn slack_bytes(&self) -> usize {
        if self.is_software && self.fragment.is_some() { SOFTWARE_SLACK_BYTES } else { 0 }
    }

    pub fn open(&self) -> &'static Open {
        self.connection.0
    }

    /// Whether to fuse a plan's stages when the two ways are not timed.
    pub fn prefers_fused(&self, plan: &DispatchPlan) -> bool {
        !self.is_software || 4 * plan.flat <= SOFTWARE_FUSED_WEIGHTS
    }

    /// The bytes of training data to keep here: what is `wanted`, if the adapter has that free.
    pub fn budget(&self, wanted: u64) -> u64 {
        let Open { adapter, client, .. } = self.open();
        match adapter.free_bytes().or(client.properties().memory.max_memory()) {
            // The feature cache's pages and every other program share this memory.
            Some(free) if wanted == u64::MAX && adapter.shares_memory() => free / 2,
            Some(free) => wanted.min(free - RESERVE_BYTES.max(free / 32).min(free / 2)),
            None if wanted == u64::MAX => DEFAULT_BUDGET_BYTES,
            None => wanted,
        }
    }

    pub fn count_upload(&self, bytes: u64) {
        self.traffic.uploaded_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// The wgpu buffer behind one of ours, and the byte at which ours starts in it.
    pub fn raw(&self, buffer: &Buffer) -> Result<(wgpu::Buffer, u64)> {
        let found = self.open().client.get_resource::<WgpuServer<AutoCompiler>>(buffer.0.clone());
        let found = found.map_err(|error| self.open().failure(error))?;
        Ok((found.resource().buffer.clone(), found.resource().offset))
    }

    pub fn count_launch(&self, words: &[usize]) {
        self.traffic.bound_bytes.fetch_add(4 * words.iter().sum::<usize>() as u64, Ordering::Relaxed);
    }

    /// A buffer with an allocation of its own and no defined content, unless the device refuses it.
    pub fn try_empty(&self, words: usize) -> Option<Buffer> {
        let client = &self.open().client;
        let slack = self.slack_bytes();
        let bytes = 4 * words.max(1).next_multiple_of(4) + slack;
        // A request over the limit would be a validation error, which cannot be retried.
        if bytes as u64 > client.properties().memory.max_page_size {
            return None;
        }
        self.open().try_allocate(|| {
            let handle = client.memory_dedicated_allocation(bytes, |bytes| client.empty(bytes));
            // This waits until the device's thread has tried.
            client.check([&handle]).ok().map(|()| Buffer(handle.offset_end(slack as u64)))
        })
    }

    /// As [`Self::try_empty`], but a refusal is an error.
    pub fn empty(&self, words: usize) -> Result<Buffer> {
        let refusal = || self.open().failure(format_args!("it has no memory for a buffer of {} bytes", 4 * words));
        self.try_empty(words).ok_or_else(refusal)
    }

    pub fn zeros(&self, words: usize) -> Result<Buffer> {
        let buffer = self.empty(words)?;
        let fours = buffer.words() / 4;
        launch!(self, buffers::clear, groups(fours.div_ceil(THREADS).min(MAX_GROUPS)), [buffer], [], fours);
        Ok(buffer)
    }

    /// Overwrites a buffer from the word `start` on, after the work that has been queued.
    pub fn write(&self, buffer: &Buffer, start: usize, words: Vec<u32>) {
        if !words.is_empty() {
            let part = buffer.part(start, words.len());
            self.count_upload(part.size_in_used());
            self.open().client.write(&part, Bytes::from_elems(words));
        }
    }

    pub fn upload<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.empty(values.len())?;
        self.write(&buffer, 0, bytemuck::pod_collect_to_vec(values));
        Ok(buffer)
    }

    /// Submits the launches that CubeCL has gathered.
    pub fn flush(&self) -> Result<()> {
        self.open().client.flush().map_err(|error| self.open().failure(error))
    }

    /// Queues a copy of a buffer's first `words`, as they will be after the work that has been queued.
    pub fn start_read(&self, buffer: &Buffer, words: usize) -> Result<Reading> {
        self.traffic.read_backs.fetch_add(1, Ordering::Relaxed);
        // A launch that failed has marked the buffers that it was to write.
        self.open().client.check([&buffer.0]).map_err(|error| self.open().failure(error))?;
        Reading::start(self, buffer, words)
    }

    pub fn read(&self, buffer: &Buffer, words: usize) -> Result<Vec<f32>> {
        if words == 0 { Ok(Vec::new()) } else { self.start_read(buffer, words)?.finish() }
    }

    /// Waits for the work that has been queued.
    pub fn sync(&self) -> Result<()> {
        self.flush()?;
        self.open().wgpu.poll(PollType::wait_indefinitely()).map_err(|error| self.open().failure(error))?;
        self.open().check()
    }

    /// Gives the memory of dropped buffers back to the driver.
    pub fn release(&self) -> Result<()> {
        self.open().client.memory_cleanup().map_err(|error| self.open().failure(error))?;
        self.sync()
    }
}
