//! The fused step through wgpu.
//!
//! Stored integers go up, features are made on the device, and a step reads nothing back. Work is
//! cut into chunks and shards that keep within the adapter's limits.

pub mod adapter;
mod kernels;
mod network;
mod optimizer;
mod record;
mod store;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use burn::cubecl::bytes::Bytes;
use burn::cubecl::future::block_on;
use burn::cubecl::prelude::*;
use burn::cubecl::server::Handle;
use mixtrain_runtime::layout::{Layout, SEQUENCE_ROWS};
use mixtrain_runtime::math::probability;
use mixtrain_simd::{Dropout, Update};

use self::network::Network;
use self::optimizer::Optimizer;
use self::record::RecordShape;
use self::store::Store;
use crate::engine::{Engine, State};
use crate::prepared::{Corpus, Prepared};
use crate::{Error, Result};

/// What has crossed the bus.
#[derive(Debug, Default)]
pub struct Traffic {
    pub uploaded_bytes: AtomicU64,
    pub read_backs: AtomicU64,
}

/// An open adapter. Every transfer goes through here.
#[derive(Clone)]
pub struct Gpu {
    pub name: String,
    pub client: &'static Client,
    /// The most bytes of training data on the device.
    pub memory: u64,
    /// The most bytes in one buffer.
    pub buffer_limit: u64,
    pub traffic: Arc<Traffic>,
    /// What the driver said when it lost the device.
    lost: Arc<Mutex<Option<String>>>,
    #[cfg(test)]
    device: burn_wgpu::wgpu::Device,
}

/// Floats on their way back.
type Reading = Pin<Box<dyn Future<Output = Result<Vec<f32>>>>>;

/// A device array of 32-bit words.
#[derive(Clone)]
pub struct Buffer {
    handle: Handle,
    words: usize,
}

impl Buffer {
    /// The buffer as a kernel's argument.
    fn arg(&self) -> BufferArg {
        // SAFETY: the handle was made with this many words.
        unsafe { BufferArg::from_raw_parts(self.handle.clone(), self.words) }
    }
}

impl Gpu {
    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        let cause = self.lost.lock().expect("no holder panics").clone().unwrap_or_else(|| cause.to_string());
        Error::Other(format!(
            "the device {} failed or was lost: {cause}; the last good checkpoint is kept, so go on with --resume, \
             if need be with a lower --gpu-memory or on another --device",
            self.name
        ))
    }

    fn check_alive(&self) -> Result<()> {
        let is_lost = self.lost.lock().expect("no holder panics").is_some();
        if is_lost { Err(self.failure("")) } else { Ok(()) }
    }

    /// A buffer with an allocation of its own, and no defined content.
    fn empty(&self, words: usize) -> Buffer {
        let words = words.max(4);
        Buffer { handle: self.client.memory_dedicated_allocation(4 * words, |bytes| self.client.empty(bytes)), words }
    }

    /// The same, unless the device refuses it.
    fn try_empty(&self, words: usize) -> Option<Buffer> {
        Some(self.empty(words)).filter(|buffer| self.client.check([&buffer.handle]).is_ok())
    }

    /// Overwrites the start of a buffer, after the work that has been queued.
    fn write(&self, buffer: &Buffer, words: Vec<u32>) {
        if !words.is_empty() {
            self.traffic.uploaded_bytes.fetch_add(4 * words.len() as u64, Ordering::Relaxed);
            self.client.write(&buffer.handle, Bytes::from_elems(words));
        }
    }

    fn upload<T: bytemuck::Pod>(&self, values: &[T]) -> Buffer {
        let buffer = self.empty(values.len());
        self.write(&buffer, bytemuck::pod_collect_to_vec(values));
        buffer
    }

    /// Queues a copy of a buffer as it will be after the work that has been queued.
    fn start_read(&self, buffer: &Buffer) -> Reading {
        self.traffic.read_backs.fetch_add(1, Ordering::Relaxed);
        let (gpu, copy) = (self.clone(), self.client.read_async(vec![buffer.handle.clone()]));
        Box::pin(async move {
            let bytes = copy.await.map_err(|error| gpu.failure(error))?;
            gpu.check_alive().map(|()| bytemuck::pod_collect_to_vec(&bytes[0]))
        })
    }

    fn read(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        block_on(self.start_read(buffer))
    }
}

pub struct GpuEngine<'a> {
    gpu: Gpu,
    network: Network,
    optimizer: Optimizer,
    store: Store<'a>,
    /// The losses that were asked for last time.
    losses: Option<Reading>,
}

impl<'a> GpuEngine<'a> {
    pub fn new(gpu: &Gpu, layout: &Layout, corpus: Corpus<'a>, batch: usize, state: &State) -> Result<Self> {
        let network = Network::new(gpu, layout, &state.weights, batch);
        let optimizer = Optimizer::new(gpu, layout, &state.optimizer);
        let store = Store::new(gpu, RecordShape::new(layout), corpus, network.chunk)?;
        Ok(Self { gpu: gpu.clone(), network, optimizer, store, losses: None })
    }

    /// Finds the gradient of the next `sequences` of the plan.
    fn backward(&mut self, sequences: usize, dropout: Dropout) {
        for slot in (0..sequences).step_by(self.network.chunk) {
            let count = self.network.chunk.min(sequences - slot);
            let (window, first) = self.store.next(count);
            self.network.forward(window, first, count, dropout, slot);
            self.network.backward(count, slot > 0);
        }
    }
}

impl Engine for GpuEngine<'_> {
    fn plan(&mut self, order: &[u32]) {
        self.store.plan(order);
    }

    fn step(&mut self, batch: &[u32], dropout: Dropout, update: &Update) -> Result<()> {
        self.gpu.check_alive()?;
        self.backward(batch.len(), dropout);
        self.optimizer.step(&self.network, update);
        Ok(())
    }

    fn loss(&mut self, all: bool) -> Result<f64> {
        let older = self.losses.replace(self.gpu.start_read(self.network.collect_losses()));
        let due = older.into_iter().chain(self.losses.take_if(|_| all));
        due.map(|losses| Ok(block_on(losses)?.into_iter().map(f64::from).sum::<f64>())).sum()
    }

    fn state(&mut self) -> Result<State> {
        Ok(State { weights: self.gpu.read(&self.network.weights)?, optimizer: self.optimizer.state()? })
    }
}

/// A model on the device that scores blocks.
pub struct GpuScorer {
    gpu: Gpu,
    layout: Layout,
    weights: Vec<f32>,
    /// Made for the first block, whose length decides their size.
    buffers: Option<(Network, Buffer)>,
}

impl GpuScorer {
    /// Sequences that are scored at a time.
    const CHUNK: usize = 1024;

    pub fn new(gpu: &Gpu, layout: &Layout, weights: &[f32]) -> Self {
        Self { gpu: gpu.clone(), layout: layout.clone(), weights: weights.to_vec(), buffers: None }
    }

    pub fn probabilities(&mut self, block: &Prepared) -> Result<Vec<u16>> {
        let (gpu, shape, corpus) = (&self.gpu, RecordShape::new(&self.layout), Corpus(std::slice::from_ref(block)));
        let (network, window) = self.buffers.get_or_insert_with(|| {
            let network = Network::new(gpu, &self.layout, &self.weights, block.sequences().min(Self::CHUNK));
            let window = gpu.empty(network.chunk * shape.words);
            (network, window)
        });
        let (ids, mut probabilities): (Vec<u32>, _) = ((0..block.sequences() as u32).collect(), Vec::new());
        let mut finish = |(logits, rows): (Reading, usize)| {
            block_on(logits).map(|logits| probabilities.extend(logits[..rows].iter().map(|&logit| probability(logit))))
        };
        // One chunk is read while the next one runs.
        let mut pending = None;
        for ids in ids.chunks(network.chunk) {
            gpu.write(window, shape.pack(corpus, ids));
            network.forward(window, 0, ids.len(), Dropout::default(), 0);
            pending
                .replace((gpu.start_read(&network.logits), ids.len() * SEQUENCE_ROWS))
                .map_or(Ok(()), &mut finish)?;
        }
        pending.map_or(Ok(()), &mut finish)?;
        probabilities.truncate(block.block.rows());
        Ok(probabilities)
    }
}
