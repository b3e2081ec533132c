//! Detecting a model's training text in any other stream.
//!
//! A model keeps the hashes of evenly spaced windows of each stretch of its training text. A rolling hash finds them
//! at any offset of another stream. Two windows at their old distance show that the text between them is shared.
//!
//! The rows of a stream without text are packed into bytes eight at a time. One row more or less then shifts every
//! later byte, so such a stream is searched at each of the eight bit shifts.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use mixtrain_runtime::file::{Passage, Provenance, Stream};
use mixtrain_runtime::spec::StreamKind;

use crate::block::Block;
use crate::manifest::Manifest;
use crate::trace::spell;

const WINDOW_BYTES: usize = 64;
/// The least and the greatest distance between windows. Any [`MIN_SHARED_BYTES`] hold two windows even at the greatest.
const STRIDES: [u64; 2] = [256, 448];
/// The number of windows that a model aims to keep within those strides, and the hard limit.
const USUAL_WINDOWS: u64 = 384;
const MAX_WINDOWS: u64 = 1 << 18;
/// A long stream matches some hashes by chance, so two windows count only if at most this many strides apart.
const MAX_STRIDES_APART: u64 = 8;
/// A shorter shared stretch, such as a licence, does not count unless it is half of what is searched.
const MIN_SHARED_BYTES: u64 = 1024;
/// A window that matches more often than this is repetitive text, which says nothing about position.
const MAX_HITS: u32 = 64;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

fn hash_byte(hash: u64, byte: u8) -> u64 {
    hash.wrapping_add(u64::from(byte) + 1).wrapping_mul(MULTIPLIER)
}

/// A multiplicative hash is best mixed in its high half.
fn high_half(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// Where the window with this number starts, of `count` in a passage of `bytes`.
fn window_start(number: u64, count: u64, bytes: u64) -> u64 {
    (u128::from(number) * u128::from(bytes.saturating_sub(WINDOW_BYTES as u64)) / u128::from(count.max(2) - 1)) as u64
}

/// A block's rows as bytes.
fn own_text(block: &Block) -> Cow<'_, [u8]> {
    if block.kind().is_text() { block.own_text().into() } else { spell(block.labels()).collect() }
}

/// The passages of some blocks. Those that follow one another in a stream make one.
pub fn passages(blocks: &[Block]) -> Vec<Passage> {
    let total: u64 = blocks.iter().map(|block| block.rows().div_ceil(8) as u64).sum();
    let stride = (total / USUAL_WINDOWS).clamp(STRIDES[0], STRIDES[1]).max(total / MAX_WINDOWS);
    let follows = |a: &Block, b: &Block| {
        (a.root(), a.entry().stream, a.manifest().bytes(a.index()).end)
            == (b.root(), b.entry().stream, b.entry().byte_start)
    };
    let passage = |run: &[Block]| {
        let texts: Vec<Cow<[u8]>> = run.iter().map(own_text).collect();
        let bytes: u64 = texts.iter().map(|text| text.len() as u64).sum();
        let count = 2 + bytes.checked_sub(WINDOW_BYTES as u64 + 1)? / stride;
        let window = |number: u64| {
            let start = run[0].entry().byte_start + window_start(number, count, bytes);
            let block = run.partition_point(|block| block.entry().byte_start <= start) - 1;
            let first = &texts[block][(start - run[block].entry().byte_start) as usize..];
            let rest = first.iter().chain(texts[block + 1..].iter().flat_map(|text| text.iter()));
            format!("{:08x}", high_half(rest.take(WINDOW_BYTES).fold(0, |hash, &byte| hash_byte(hash, byte))))
        };
        Some(Passage { bytes, windows: (0..count).map(window).collect() })
    };
    blocks.chunk_by(follows).filter_map(passage).collect()
}

/// One window of a model's training text.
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
                let start = window_start(number as u64, count, bytes);
                text.windows.entry(hash).or_default().push(Window { passage, start });
            }
        }
        text
    }

    pub fn search(&self, kind: StreamKind) -> Search<'_> {
        let shifts = if kind.is_text() { 0..1 } else { 0..8 };
        let scan = |shift| Scan {
            text: self,
            shift,
            last_byte: 0,
            recent: [0; WINDOW_BYTES],
            hash: 0,
            current: 0..0,
            read: Vec::new(),
            hits: HashMap::new(),
            spans: BTreeMap::new(),
        };
        Search { text: self, scans: shifts.map(scan).collect() }
    }

    /// Whether a stream of so many bytes, in which nothing was found, is surely not a piece of the training text. A
    /// model with very much text, or from an earlier release, has too few windows to know a short piece.
    pub fn can_clear(&self, bytes: u64) -> bool {
        let stride = self.passages.iter().map(|&[_, stride]| stride).max().unwrap_or(0);
        self.provenance.has_ranges() && 2 * stride + WINDOW_BYTES as u64 <= bytes.max(MIN_SHARED_BYTES)
    }

    /// Whether a manifest alone shows that the model was fitted on any of a block. This is for blocks that may not be
    /// opened, and can miss what [`Self::among`] finds.
    pub fn lists(&self, manifest: &Manifest, index: usize) -> bool {
        let stream = &manifest.stream_of(index).identity;
        let bytes = manifest.bytes(index);
        let ranges = self.provenance.ranges_in(|own| own.starts_alike(stream) || own == stream);
        self.provenance.has_block(&manifest.blocks[index].fingerprint())
            || ranges.iter().any(|own| own.start < bytes.end && bytes.start < own.end)
    }

    /// For each of some blocks of one data set, whether the model was fitted on any of it. Every `in_sample` comes from here.
    pub fn among(&self, blocks: &[Block]) -> Vec<bool> {
        let of_stream = |blocks: &[Block]| -> Vec<bool> {
            let manifest = blocks[0].manifest();
            let mut search = self.search(blocks[0].kind());
            for block in blocks {
                let start = block.entry().byte_start;
                search.read(start.saturating_sub(block.context().len() as u64), block.context());
                search.read(start, &own_text(block));
            }
            let seen = search.finish(&manifest.stream_of(blocks[0].index()).identity);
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
    scans: Vec<Scan<'a>>,
}

impl Search<'_> {
    /// Reads text that starts at `offset`. What has been read already is passed over.
    pub fn read(&mut self, offset: u64, text: &[u8]) {
        if !self.text.windows.is_empty() {
            self.scans.iter_mut().for_each(|scan| scan.read(offset, text));
        }
    }

    /// The parts of the stream that the model was fitted on.
    pub fn finish(self, stream: &Stream) -> Seen {
        let has_searched = !self.text.passages.is_empty();
        let is_this_stream = |own: &Stream| own.starts_alike(stream) || (!has_searched && own.is_same(stream));
        let mut ranges = self.text.provenance.ranges_in(is_this_stream);
        ranges.extend(self.scans.into_iter().flat_map(Scan::finish));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            earlier.end = if touches { earlier.end.max(later.end) } else { earlier.end };
            touches
        });
        Seen(ranges)
    }
}

/// The rolling hash over a stream whose bits are delayed by `shift` rows.
struct Scan<'a> {
    text: &'a TrainingText<'a>,
    shift: u8,
    last_byte: u8,
    /// The last window, by offset modulo its length, and its hash.
    recent: [u8; WINDOW_BYTES],
    hash: u64,
    /// The stretch that is being read, and those before it.
    current: Range<u64>,
    read: Vec<Range<u64>>,
    hits: HashMap<u32, u32>,
    /// For each passage and the offset at which it would start here, the first and the last window found.
    spans: BTreeMap<(usize, i64), Range<u64>>,
}

impl Scan<'_> {
    fn read(&mut self, offset: u64, text: &[u8]) {
        /// The factor of the byte that leaves the window.
        const LEAVING: u64 = MULTIPLIER.wrapping_pow(WINDOW_BYTES as u32);
        if !(self.current.start..=self.current.end).contains(&offset) {
            self.read.push(std::mem::replace(&mut self.current, offset..offset));
            self.hash = 0;
        }
        for &next in text.iter().skip((self.current.end - offset) as usize) {
            let byte = (u16::from_be_bytes([std::mem::replace(&mut self.last_byte, next), next]) >> self.shift) as u8;
            let old = std::mem::replace(&mut self.recent[self.current.end as usize % WINDOW_BYTES], byte);
            let held = self.current.end - self.current.start;
            if held >= WINDOW_BYTES as u64 {
                self.hash = self.hash.wrapping_sub((u64::from(old) + 1).wrapping_mul(LEAVING));
            }
            self.hash = hash_byte(self.hash, byte);
            self.current.end += 1;
            let hash = high_half(self.hash);
            if self.text.filter[hash as usize >> 18] >> (hash >> 12 & 63) & 1 == 1 && held + 1 >= WINDOW_BYTES as u64 {
                self.record_hit(hash);
            }
        }
    }

    fn record_hit(&mut self, hash: u32) {
        let Some(windows) = self.text.windows.get(&hash).filter(|windows| windows.len() <= 4) else { return };
        let hits = self.hits.entry(hash).or_default();
        *hits = hits.saturating_add(1);
        let here = self.current.end - WINDOW_BYTES as u64..self.current.end;
        for window in windows.iter().filter(|_| *hits <= MAX_HITS) {
            let span =
                self.spans.entry((window.passage, here.start as i64 - window.start as i64)).or_insert(here.clone());
            let is_lone = span.end - span.start == WINDOW_BYTES as u64;
            if is_lone && here.start.abs_diff(span.start) > MAX_STRIDES_APART * self.text.passages[window.passage][1] {
                span.start = here.start;
            }
            *span = span.start.min(here.start)..span.end.max(here.end);
        }
    }

    /// The stretches that the stream shares with the training text.
    fn finish(mut self) -> Vec<Range<u64>> {
        self.read.push(self.current.clone());
        let shared = |(&(passage, origin), found): (&(usize, i64), &Range<u64>)| {
            let [bytes, stride] = self.text.passages[passage];
            // Where the next window would lie outside what was read, nothing says that the shared text stops.
            let within = |offset: u64| self.read.iter().find(|read| read.contains(&offset)).unwrap_or(found);
            let first = within(found.start).start;
            let last = within(found.end - 1).end;
            let start = if found.start - first < stride { first.max(origin.max(0) as u64) } else { found.start };
            let end = if last - found.end < stride { last.min((origin + bytes as i64) as u64) } else { found.end };
            // Under a shift, the last byte is shared only in part.
            let is_long = end - start >= MIN_SHARED_BYTES.min((last - first) / 2).min(bytes);
            is_long.then_some(start..end - u64::from(self.shift > 0))
        };
        let has_two_windows = |found: &Range<u64>| found.end - found.start > WINDOW_BYTES as u64;
        self.spans.iter().filter(|(_, found)| has_two_windows(found)).filter_map(shared).collect()
    }
}

/// The byte ranges of one stream that a model was trained on, ascending and disjoint.
pub struct Seen(Vec<Range<u64>>);

impl Seen {
    /// How many of `bytes` lie in these ranges.
    pub fn bytes_in(&self, bytes: Range<u64>) -> u64 {
        self.0.iter().map(|own| own.end.min(bytes.end).saturating_sub(own.start.max(bytes.start))).sum()
    }
}
