//! The training split on the device.
//!
//! As many sequences as the budget allows stay there, in shards. Steps read a window: the next
//! stretch of the epoch's order, gathered from the shards and from an upload of the sequences that
//! did not fit. The order is the CPU's whatever the budget, so every window draws from all blocks
//! and the budget cannot change a result. The host packs a window while the device still works
//! through the steps that were queued on the one before.

use mixtrain_train::Result;
use mixtrain_train::prepared::Corpus;
use rayon::prelude::*;

use super::kernels::buffers;
use super::link::{Buffer, Link, MAX_GROUPS, groups, launch};

/// Large enough that a window's few dispatches and its upload are a small share of its steps' time.
const WINDOW_BYTES: usize = 128 << 20;
/// A shard goes up in pieces of this size, which bounds its copies on the host.
const PIECE_BYTES: usize = 32 << 20;

/// The tiles of some sequences.
pub fn pack(corpus: &Corpus, ids: &[u32]) -> Vec<u32> {
    let length = corpus.sequence(0).len();
    let mut words = vec![0; ids.len() * length];
    let copy = |(words, &id): (&mut [u32], &u32)| words.copy_from_slice(corpus.sequence(id));
    words.par_chunks_mut(length).zip(ids).with_min_len(64).for_each(copy);
    words
}

pub struct Store<'a> {
    link: Link,
    corpus: &'a Corpus,
    /// The length of a sequence.
    words: usize,
    /// Sequences below `resident` are in the shards, `shard_len` to each.
    shards: Vec<Buffer>,
    shard_len: usize,
    pub resident: usize,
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
    /// Halves the budget of `memory` bytes for as long as `allocate` refuses it. A window holds at least a `chunk`.
    pub fn new(
        link: &Link,
        corpus: &'a Corpus,
        chunk: usize,
        memory: u64,
        allocate: impl Fn(usize) -> Option<Buffer>,
    ) -> Result<Self> {
        let bytes = 4 * corpus.sequence(0).len() as u64;
        let mut budget = (memory / bytes).min(2 * corpus.sequences() as u64) as usize;
        loop {
            if let Some(store) = Self::allocate(link, corpus, chunk, budget, &allocate) {
                store.fill_shards()?;
                tracing::info!(
                    "{}% of the training split stays on the device",
                    100 * store.resident / corpus.sequences()
                );
                return Ok(store);
            }
            link.release()?;
            if budget == 0 {
                return Err(link.open().failure("it has no memory for one batch"));
            }
            budget = budget.min(corpus.sequences()) / 2;
            tracing::warn!(
                "the device refused an allocation; keeping at most {} MiB on it",
                (budget as u64 * bytes) >> 20
            );
        }
    }

    /// The buffers for a budget of sequences.
    fn allocate(
        link: &Link,
        corpus: &'a Corpus,
        chunk: usize,
        budget: usize,
        allocate: &impl Fn(usize) -> Option<Buffer>,
    ) -> Option<Self> {
        let words = corpus.sequence(0).len();
        let fitting = |bytes: usize| (bytes.min(link.buffer_bytes) / (4 * words)).max(1);
        // Each sequence of a window is a workgroup of the gather.
        let window_len = fitting(WINDOW_BYTES).min(budget / 8).min(MAX_GROUPS).max(chunk);
        let fits = budget >= corpus.sequences();
        let resident = if fits { corpus.sequences() } else { budget.saturating_sub(2 * window_len) };
        let shard_len = fitting(4 * WINDOW_BYTES);
        let shard = |start: usize| allocate(shard_len.min(resident - start) * words);
        Some(Self {
            link: link.clone(),
            corpus,
            words,
            shards: (0..resident).step_by(shard_len).map(shard).collect::<Option<_>>()?,
            shard_len,
            resident,
            window: allocate(window_len * words)?,
            window_len,
            visitors: allocate(if fits { 0 } else { window_len * words })?,
            moves: allocate(2 * window_len)?,
            order: Vec::new(),
            unused: 0..0,
            window_start: 0,
        })
    }

    fn fill_shards(&self) -> Result<()> {
        let (ids, piece) = (Vec::from_iter(0..self.resident as u32), PIECE_BYTES.div_ceil(4 * self.words));
        for (shard, ids) in self.shards.iter().zip(ids.chunks(self.shard_len)) {
            for (index, ids) in ids.chunks(piece).enumerate() {
                self.link.write(shard, index * piece * self.words, pack(self.corpus, ids));
                self.link.sync()?;
            }
        }
        Ok(())
    }

    /// Any sequence that the corpus lacks ends the plan.
    pub fn plan(&mut self, order: &[u32]) {
        let known = order.iter().copied().take_while(|&id| (id as usize) < self.corpus.sequences());
        (self.order, self.unused) = (known.collect(), 0..0);
    }

    /// A window that holds `ids`, and the place of the first in it. If they are not the plan's next, they replace it.
    pub fn next(&mut self, ids: &[u32]) -> (&Buffer, usize) {
        let count = ids.len();
        if !self.order[self.unused.start..].starts_with(ids) {
            self.plan(ids);
        }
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
        self.link.write(&self.visitors, 0, pack(self.corpus, &visitors));
        self.link.write(&self.moves, 0, moves.concat());
        let (mut first, sources) = (0, self.shards.iter().chain([&self.visitors]));
        for (source, count) in sources.zip(moves.iter().map(|moves| moves.len() / 2)).filter(|&(_, count)| count > 0) {
            launch!(
                self.link,
                buffers::gather,
                groups(count),
                [source, self.moves, self.window],
                [],
                first,
                self.words
            );
            first += count;
        }
    }
}
