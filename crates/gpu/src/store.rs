//! The training split on the device.
//!
//! As many sequences as the budget allows stay there, in slots that are spread over shards. Steps read a window: the
//! next stretch of the epoch's order, gathered from the slots once those that were missing have been sent up. The order
//! is the CPU's whatever the budget, so the budget cannot change a result.

use std::ops::Range;
use std::time::Instant;

use mixtrain_support::Result;
use mixtrain_train::prepared::{Corpus, Source};
use rayon::prelude::*;

use crate::device::{Buffer, Device, MAX_GROUPS, groups, launch};
use crate::kernels::buffers;
use crate::slots::{Move, Placement, Slots};
use crate::staging::{Sent, Staging};
use crate::starvation::Starvation;

/// Gathering a window takes a dispatch for each shard. A window this large serves many steps, so that costs little.
const RESIDENT_WINDOW_BYTES: usize = 256 << 20;
/// A streamed window must fit a mapped buffer, and its steps the queue, or the host could not work ahead.
const STREAMED_WINDOW_BYTES: usize = 64 << 20;

/// Gives a buffer of so many words, unless the device refuses it.
type Allocator<'a> = &'a dyn Fn(usize) -> Option<Buffer>;

pub struct Store<'a> {
    device: Device,
    corpus: &'a Corpus,
    /// The length of a sequence.
    words: usize,
    pub slots: Slots,
    /// Every shard but the last has `shard_len` slots.
    shards: Vec<Buffer>,
    shard_len: usize,
    pub window: Buffer,
    pub window_len: usize,
    moves: Buffer,
    /// The staging buffers are dropped after the first upload if the shards hold the whole corpus.
    staging: Option<Staging>,
    order: Vec<u32>,
    /// The stretch of `order` that is in the window and has not been used, and where the window starts.
    unused: Range<usize>,
    window_start: usize,
    starvation: Starvation,
    last_window: Instant,
}

impl<'a> Store<'a> {
    /// Halves the budget of `memory` bytes for as long as `allocate` refuses it. A window holds at least a `chunk`.
    pub fn new(device: &Device, corpus: &'a Corpus, chunk: usize, memory: u64, allocate: Allocator) -> Result<Self> {
        let bytes = 4 * corpus.tile_shape().appended_sequence_words() as u64;
        let mut budget = (memory / bytes).min(2 * corpus.sequences() as u64) as usize;
        loop {
            if let Some(mut store) = Self::try_new(device, corpus, chunk, budget, allocate) {
                store.upload(&Vec::from_iter((0..store.slots.count() as u32).map(|id| [id, id])))?;
                store.staging.take_if(|_| store.slots.holds_all());
                return Ok(store);
            }
            device.release()?;
            if budget == 0 {
                return Err(device.open().failure("it has no memory for one batch"));
            }
            budget = budget.min(corpus.sequences()) / 2;
            let mebibytes = (budget as u64 * bytes) >> 20;
            tracing::warn!("the device refused an allocation; keeping at most {mebibytes} MiB on it");
        }
    }

    /// The buffers for a budget of sequences.
    fn try_new(device: &Device, corpus: &'a Corpus, chunk: usize, budget: usize, allocate: Allocator) -> Option<Self> {
        let words = corpus.tile_shape().appended_sequence_words();
        let fitting = |bytes: usize| (bytes.min(device.buffer_bytes) / (4 * words)).max(1);
        let fits = budget >= corpus.sequences();
        let window_bytes = if fits { RESIDENT_WINDOW_BYTES } else { STREAMED_WINDOW_BYTES };
        // Each sequence of a window is a workgroup of the gather.
        let window_len = fitting(window_bytes).min(budget / 8).min(MAX_GROUPS).max(chunk);
        let count = if fits { budget } else { budget.saturating_sub(window_len).max(window_len) };
        let count = count.min(corpus.sequences());
        let shard_len = fitting(usize::MAX);
        let shard = |start: usize| allocate(shard_len.min(count - start) * words);
        let piece = if fits { fitting(STREAMED_WINDOW_BYTES).min(count) } else { window_len };
        Some(Self {
            device: device.clone(),
            corpus,
            words,
            slots: Slots::new(count, corpus.sequences()),
            shards: (0..count).step_by(shard_len).map(shard).collect::<Option<_>>()?,
            shard_len,
            window: allocate(window_len * words)?,
            window_len,
            moves: allocate(2 * window_len)?,
            staging: Some(Staging::new(device, corpus.tile_shape(), piece)?),
            order: Vec::new(),
            unused: 0..0,
            window_start: 0,
            starvation: Starvation::default(),
            last_window: Instant::now(),
        })
    }

    /// Uploads each pair's sequence to its slot.
    fn upload(&mut self, uploads: &[[u32; 2]]) -> Result<Sent> {
        let Self { corpus, shard_len, .. } = *self;
        let mut sent = Sent::default();
        let are_neighbours =
            |one: &[u32; 2], next: &[u32; 2]| one[0] + 1 == next[0] && !(next[0] as usize).is_multiple_of(shard_len);
        for run in uploads.chunk_by(are_neighbours) {
            let sources: Vec<Source> = run.par_iter().with_min_len(1024).map(|&[_, id]| corpus.source(id)).collect();
            let slot = run[0][0] as usize;
            let staging = self.staging.as_mut().expect("a store that lacks a sequence keeps its staging");
            staging.send(&self.shards[slot / shard_len], slot % shard_len, &sources, &mut sent)?;
        }
        Ok(sent)
    }

    /// Sets the order of the coming steps, up to the first sequence that the corpus lacks.
    pub fn plan(&mut self, order: &[u32]) {
        self.order = order.iter().copied().take_while(|&id| (id as usize) < self.corpus.sequences()).collect();
        self.unused = 0..0;
        self.slots.prepare_for(&self.order, self.window_len);
    }

    /// Whether [`Self::next`] would leave the window as it is.
    pub fn has_next(&self, ids: &[u32]) -> bool {
        self.order[self.unused.clone()].starts_with(ids)
    }

    /// Brings `ids` into the window, and returns the place of the first. If they are not the plan's next, they replace it.
    pub fn next(&mut self, ids: &[u32]) -> Result<usize> {
        let count = ids.len();
        if !self.order[self.unused.start..].starts_with(ids) {
            self.plan(ids);
        }
        if self.unused.len() < count {
            self.window_start = self.unused.start;
            self.unused.end = self.order.len().min(self.window_start + self.window_len / count * count);
            self.fill_window()?;
        }
        self.unused.start += count;
        Ok(self.unused.start - count - self.window_start)
    }

    fn fill_window(&mut self) -> Result<()> {
        let Placement { held, uploads, fresh } = self.slots.place(&self.order[self.unused.clone()]);
        let [held, fresh] = [held, fresh].map(|moves| self.by_shard(moves));
        self.device.write(&self.moves, 0, held.iter().chain(&fresh).flatten().flatten().copied().collect());
        let moved = self.gather(&held, 0);
        let sent = self.upload(&uploads)?;
        self.gather(&fresh, moved);
        let elapsed = std::mem::replace(&mut self.last_window, Instant::now()).elapsed();
        if let Some(rate) = self.starvation.note(sent, elapsed) {
            let rows = rate / (4 * self.words) as f64 * (self.corpus.rows(&[0]) as f64);
            tracing::warn!(
                "the feed is the limit: the device waits while the host copies {:.1} GB/s, or {:.0} M rows/s; give \
                 the run more cores or `gpu_memory`, or set train.window_passes to use rows again while they are there",
                rate / 1e9,
                rows / 1e6
            );
        }
        Ok(())
    }

    /// Each shard's moves, with its slots counted from its start.
    fn by_shard(&self, moves: Vec<Move>) -> Vec<Vec<Move>> {
        let mut shards = vec![Vec::new(); self.shards.len()];
        for [slot, place] in moves {
            shards[slot as usize / self.shard_len].push([slot % self.shard_len as u32, place]);
        }
        shards
    }

    /// Runs `moves`, which lie in `self.moves` from index `first` on, and returns the index after them.
    fn gather(&self, moves: &[Vec<Move>], mut first: usize) -> usize {
        for (shard, moves) in self.shards.iter().zip(moves).filter(|(_, moves)| !moves.is_empty()) {
            let size = groups(moves.len());
            launch!(self.device, buffers::gather, size, [shard, self.moves, self.window], [], first, self.words);
            first += moves.len();
        }
        first
    }
}
