//! The training split on the device.
//!
//! As many sequences as the budget allows stay there, in shards. Steps read a window: the next
//! stretch of the epoch's order, gathered from the shards and from an upload of the sequences that
//! did not fit. The order is the CPU's whatever the budget, so every window draws from all blocks
//! and the budget cannot change a result. The host packs a window while the device still works
//! through the steps that were queued on the one before.

use super::kernels::{THREADS, features, groups};
use super::network::launch;
use super::record::RecordShape;
use super::{Buffer, Gpu};
use crate::Result;
use crate::prepared::Corpus;

/// Large enough that a window's few dispatches and its upload are a small share of its steps' time.
const WINDOW_BYTES: u64 = 128 << 20;
/// Each sequence of a window is a workgroup of the gather.
const MAX_WINDOW: usize = 65535;

pub struct Store<'a> {
    gpu: Gpu,
    shape: RecordShape,
    corpus: Corpus<'a>,
    /// Sequences below `resident` are in the shards, `shard_len` to each.
    shards: Vec<Buffer>,
    shard_len: usize,
    resident: usize,
    window: Buffer,
    window_len: usize,
    /// The uploaded sequences of a window.
    visitors: Buffer,
    /// For each sequence of a window, its place in its source and in the window.
    moves: Buffer,
    order: Vec<u32>,
    /// The stretch of `order` that is in the window and has not been used, and where the window starts.
    unused: std::ops::Range<usize>,
    window_start: usize,
}

impl<'a> Store<'a> {
    /// Halves the budget for as long as the device refuses it. A window holds at least a `chunk`.
    pub fn new(gpu: &Gpu, shape: RecordShape, corpus: Corpus<'a>, chunk: usize) -> Result<Self> {
        Self::with_allocator(gpu, shape, corpus, chunk, |words| gpu.try_empty(words))
    }

    pub fn with_allocator(
        gpu: &Gpu,
        shape: RecordShape,
        corpus: Corpus<'a>,
        chunk: usize,
        mut allocate: impl FnMut(usize) -> Option<Buffer>,
    ) -> Result<Self> {
        let record_bytes = 4 * shape.words as u64;
        let mut budget = ((gpu.memory / record_bytes) as usize).min(2 * corpus.sequences());
        loop {
            if let Some(store) = Self::allocate(gpu, shape, corpus, chunk, budget, &mut allocate) {
                let ids: Vec<u32> = (0..store.resident as u32).collect();
                for (shard, ids) in store.shards.iter().zip(ids.chunks(store.shard_len)) {
                    gpu.write(shard, shape.pack(corpus, ids));
                    // Keeps no more than a shard's copy on the host.
                    super::block_on(gpu.client.sync()).map_err(|error| gpu.failure(error))?;
                }
                let percent = 100 * store.resident / corpus.sequences();
                tracing::info!("{percent}% of the training split stays on the device");
                return Ok(store);
            }
            if budget == 0 {
                return Err(gpu.failure("it has no memory for one batch"));
            }
            budget = budget.min(corpus.sequences()) / 2;
            gpu.client.memory_cleanup().map_err(|error| gpu.failure(error))?;
            tracing::warn!(
                "the device refused an allocation; keeping at most {} MiB on it",
                (budget as u64 * record_bytes) >> 20
            );
        }
    }

    /// The buffers for a budget of sequences.
    fn allocate(
        gpu: &Gpu,
        shape: RecordShape,
        corpus: Corpus<'a>,
        chunk: usize,
        budget: usize,
        allocate: &mut impl FnMut(usize) -> Option<Buffer>,
    ) -> Option<Self> {
        let fitting = |bytes: u64| (bytes.min(gpu.buffer_limit) / (4 * shape.words as u64)) as usize;
        let window_len = fitting(WINDOW_BYTES).min(budget / 8).min(MAX_WINDOW).max(chunk);
        let fits = budget >= corpus.sequences();
        let resident = if fits { corpus.sequences() } else { budget.saturating_sub(2 * window_len) };
        let shard_len = fitting(4 * WINDOW_BYTES);
        let shard = |start: usize| allocate(shard_len.min(resident - start) * shape.words);
        Some(Self {
            gpu: gpu.clone(),
            shape,
            corpus,
            shards: (0..resident).step_by(shard_len).map(shard).collect::<Option<_>>()?,
            shard_len,
            resident,
            window: allocate(window_len * shape.words)?,
            window_len,
            visitors: allocate(if fits { 0 } else { window_len * shape.words })?,
            moves: allocate(2 * window_len)?,
            order: Vec::new(),
            unused: 0..0,
            window_start: 0,
        })
    }

    pub fn plan(&mut self, order: &[u32]) {
        (self.order, self.unused) = (order.to_vec(), 0..0);
    }

    /// The window that holds the plan's next `count` sequences, and the place of the first in it.
    pub fn next(&mut self, count: usize) -> (&Buffer, usize) {
        if self.unused.len() < count {
            self.window_start = self.unused.start;
            self.unused.end = self.order.len().min(self.window_start + self.window_len / count * count);
            self.fill_window();
        }
        self.unused.start += count;
        (&self.window, self.unused.start - count - self.window_start)
    }

    fn fill_window(&self) {
        let (mut moves, mut visitors) = (vec![Vec::new(); self.shards.len() + 1], Vec::new());
        for (place, &id) in self.order[self.unused.clone()].iter().enumerate() {
            if (id as usize) < self.resident {
                moves[id as usize / self.shard_len].extend([id % self.shard_len as u32, place as u32]);
            } else {
                moves[self.shards.len()].extend([visitors.len() as u32, place as u32]);
                visitors.push(id);
            }
        }
        self.gpu.write(&self.visitors, self.shape.pack(self.corpus, &visitors));
        self.gpu.write(&self.moves, moves.concat());
        let mut first = 0;
        for (source, moves) in
            self.shards.iter().chain([&self.visitors]).zip(&moves).filter(|(_, moves)| !moves.is_empty())
        {
            launch!(
                self.gpu,
                features::gather,
                groups(moves.len() / 2, THREADS),
                [source, self.moves, self.window],
                first,
                self.shape.words
            );
            first += moves.len() / 2;
        }
    }

    #[cfg(test)]
    pub fn resident(&self) -> usize {
        self.resident
    }
}
