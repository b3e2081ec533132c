//! Knowing the text that a model was trained on, wherever it turns up again.
//!
//! A model keeps the hashes of evenly spaced windows of each stretch of its training text. A rolling hash finds them
//! at any offset of another stream. Two windows at their old distance show that the text between them is shared.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use mixtrain_runtime::file::{Passage, Provenance, Stream};

use crate::block::Block;
use crate::manifest::Manifest;

const WINDOW_BYTES: usize = 64;
/// A model keeps about this many windows, beside the two at the ends of each passage, and none closer than this.
const WINDOWS: u64 = 384;
const LEAST_STRIDE: u64 = 256;
/// A shorter shared stretch, such as a licence, does not count unless it is half of what is searched.
const LEAST_SHARED_BYTES: u64 = 1024;
/// A window that comes more often than this is a run or a period, and places nothing.
const MOST_HITS: u32 = 64;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

fn extended(hash: u64, byte: u8) -> u64 {
    hash.wrapping_add(u64::from(byte) + 1).wrapping_mul(MULTIPLIER)
}

/// The high half of such a hash is the well-mixed one.
fn shortened(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// Where the window with this number starts, of `count` in a passage of `bytes`.
fn window_start(number: u64, count: u64, bytes: u64) -> u64 {
    (u128::from(number) * u128::from(bytes.saturating_sub(WINDOW_BYTES as u64)) / u128::from(count.max(2) - 1)) as u64
}

/// The passages of some blocks. Those that follow one another in a stream make one.
pub fn passages(blocks: &[Block]) -> Vec<Passage> {
    let own_text = |block: &'_ Block| block.context().len()..block.text().len();
    let total: u64 = blocks.iter().map(|block| own_text(block).len() as u64).sum();
    let stride = (total / WINDOWS).max(LEAST_STRIDE);
    let follows = |a: &Block, b: &Block| {
        (a.root(), a.entry().stream, a.manifest().bytes(a.index()).end)
            == (b.root(), b.entry().stream, b.entry().byte_start)
    };
    let passage = |run: &[Block]| {
        let texts: Vec<&[u8]> = run.iter().map(|block| &block.text()[own_text(block)]).collect();
        let bytes: u64 = texts.iter().map(|text| text.len() as u64).sum();
        let count = 2 + bytes.checked_sub(WINDOW_BYTES as u64 + 1)? / stride;
        let window = |number: u64| {
            let mut skipped = window_start(number, count, bytes) as usize;
            let rest = texts.iter().flat_map(|text| {
                let passed = skipped.min(text.len());
                skipped -= passed;
                &text[passed..]
            });
            format!("{:08x}", shortened(rest.take(WINDOW_BYTES).fold(0, |hash, &byte| extended(hash, byte))))
        };
        Some(Passage { bytes, windows: (0..count).map(window).collect() })
    };
    blocks.chunk_by(follows).filter_map(passage).collect()
}

/// One window of a model's.
#[derive(Clone, Copy)]
struct Window {
    passage: usize,
    start: u64,
}

/// What a model was trained on, ready to be looked for.
pub struct TrainingText<'a> {
    provenance: &'a Provenance,
    /// Each passage's length, and the distance between its windows.
    passages: Vec<[u64; 2]>,
    windows: HashMap<u32, Vec<Window>>,
    /// A bit for the top 20 bits of each window's hash, which spares nearly every byte a look-up.
    filter: Vec<u64>,
}

impl<'a> TrainingText<'a> {
    /// That of a model.
    pub fn new(provenance: &'a Provenance) -> Self {
        let mut text = Self { provenance, passages: Vec::new(), windows: HashMap::new(), filter: vec![0; 1 << 14] };
        for (passage, Passage { bytes, windows }) in provenance.passages.iter().enumerate() {
            let bytes = (*bytes).min(crate::manifest::MAX_CORPUS_BYTES);
            let hashes = hex::decode(windows).unwrap_or_default();
            let hashes = hashes.as_chunks::<4>().0;
            let count = hashes.len() as u64;
            text.passages.push([bytes, window_start(1, count, bytes) + 1]);
            for (number, &hash) in hashes.iter().enumerate() {
                let hash = u32::from_be_bytes(hash);
                text.filter[hash as usize >> 18] |= 1 << (hash >> 12 & 63);
                text.windows
                    .entry(hash)
                    .or_default()
                    .push(Window { passage, start: window_start(number as u64, count, bytes) });
            }
        }
        text
    }

    /// Starts to search one stream.
    pub fn search<'s>(&'s self, stream: &'s Stream, has_text: bool) -> Search<'s> {
        let leaving = MULTIPLIER.wrapping_pow(WINDOW_BYTES as u32);
        Search {
            text: self,
            stream,
            has_text,
            recent: [0; WINDOW_BYTES],
            hash: 0,
            leaving,
            start: 0,
            end: 0,
            read: Vec::new(),
            hits: HashMap::new(),
            spans: BTreeMap::new(),
        }
    }

    /// Whether a manifest alone shows that the model was fitted on any of a block.
    pub fn lists(&self, manifest: &Manifest, index: usize) -> bool {
        let stream = &manifest.stream_of(index).identity;
        let bytes = manifest.bytes(index);
        let ranges = self.provenance.ranges_in(|own| own.starts_alike(stream) || own == stream);
        self.provenance.has_block(&manifest.blocks[index].fingerprint())
            || ranges.iter().any(|own| own.start < bytes.end && bytes.start < own.end)
    }

    /// For each of some blocks of one data set, whether the model was fitted on any of it.
    pub fn among(&self, blocks: &[Block]) -> Vec<bool> {
        let of_stream = |blocks: &[Block]| -> Vec<bool> {
            let manifest = blocks[0].manifest();
            let mut search = self.search(&manifest.stream_of(blocks[0].index()).identity, blocks[0].has_text());
            for block in blocks {
                search.read(block.entry().byte_start.saturating_sub(block.context().len() as u64), block.text());
            }
            let seen = search.finish();
            let is_seen = |block: &Block| {
                self.provenance.has_block(&block.entry().fingerprint())
                    || seen.bytes_in(manifest.bytes(block.index())) > 0
            };
            blocks.iter().map(is_seen).collect()
        };
        blocks.chunk_by(|a, b| a.entry().stream == b.entry().stream).flat_map(of_stream).collect()
    }
}

/// The search of one stream, in constant memory.
pub struct Search<'a> {
    text: &'a TrainingText<'a>,
    stream: &'a Stream,
    has_text: bool,
    /// The last window, by offset modulo its length, with its hash and the factor of the byte that leaves it.
    recent: [u8; WINDOW_BYTES],
    hash: u64,
    leaving: u64,
    /// The stretch that is being read, and those before it.
    start: u64,
    end: u64,
    read: Vec<Range<u64>>,
    hits: HashMap<u32, u32>,
    /// For each passage and the offset at which it would start here, the first and the last window found.
    spans: BTreeMap<(usize, i64), Range<u64>>,
}

impl Search<'_> {
    /// Reads text that starts at `offset`. What has been read already is passed over.
    pub fn read(&mut self, offset: u64, text: &[u8]) {
        if self.text.windows.is_empty() || !self.has_text {
            return;
        }
        if !(self.start..=self.end).contains(&offset) {
            self.read.push(self.start..self.end);
            [self.start, self.end, self.hash] = [offset, offset, 0];
        }
        for &byte in text.iter().skip((self.end - offset) as usize) {
            let old = std::mem::replace(&mut self.recent[self.end as usize % WINDOW_BYTES], byte);
            if self.end - self.start >= WINDOW_BYTES as u64 {
                self.hash = self.hash.wrapping_sub((u64::from(old) + 1).wrapping_mul(self.leaving));
            }
            self.hash = extended(self.hash, byte);
            self.end += 1;
            let hash = shortened(self.hash);
            if self.text.filter[hash as usize >> 18] >> (hash >> 12 & 63) & 1 == 1
                && self.end - self.start >= WINDOW_BYTES as u64
            {
                self.note(hash);
            }
        }
    }

    fn note(&mut self, hash: u32) {
        let Some(windows) = self.text.windows.get(&hash).filter(|windows| windows.len() <= 4) else { return };
        let hits = self.hits.entry(hash).or_default();
        *hits = hits.saturating_add(1);
        let start = self.end - WINDOW_BYTES as u64;
        for window in windows.iter().filter(|_| *hits <= MOST_HITS) {
            self.spans.entry((window.passage, start as i64 - window.start as i64)).or_insert(start..self.end).end =
                self.end;
        }
    }

    /// The parts of the stream that the model was fitted on.
    pub fn finish(mut self) -> Seen {
        self.read.push(self.start..self.end);
        let TrainingText { provenance, passages, .. } = self.text;
        let has_searched = self.has_text && !passages.is_empty();
        let mut ranges =
            provenance.ranges_in(|own| own.starts_alike(self.stream) || (!has_searched && own.is_same(self.stream)));
        for (&(passage, origin), found) in &self.spans {
            let [bytes, stride] = passages[passage];
            if found.end - found.start <= WINDOW_BYTES as u64 {
                continue;
            }
            // Where the next window would lie outside what was read, nothing says that the shared text stops.
            let within =
                |offset: u64| self.read.iter().find(|read| read.contains(&offset)).cloned().unwrap_or(found.clone());
            let [first, last] = [within(found.start).start, within(found.end - 1).end];
            let start = if found.start - first < stride { first.max(origin.max(0) as u64) } else { found.start };
            let end = if last - found.end < stride { last.min((origin + bytes as i64) as u64) } else { found.end };
            if end - start >= LEAST_SHARED_BYTES.min((last - first) / 2).min(bytes) {
                ranges.push(start..end);
            }
        }
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        Seen(ranges)
    }
}

/// Bytes of one stream, ascending and apart.
pub struct Seen(Vec<Range<u64>>);

impl Seen {
    /// How many of some bytes are among them.
    pub fn bytes_in(&self, bytes: Range<u64>) -> u64 {
        self.0.iter().map(|own| own.end.min(bytes.end).saturating_sub(own.start.max(bytes.start))).sum()
    }
}
