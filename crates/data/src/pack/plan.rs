//! Where the blocks of a trace lie.

use std::num::NonZeroUsize;
use std::ops::Range;

use mixtrain_runtime::file::Stream;
use mixtrain_runtime::spec::{Columns, Mixers, StreamKind};
use mixtrain_support::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::manifest::{MAX_BLOCK_BYTES, MAX_BLOCKS, Split};

/// The largest default block size, and the largest default number of blocks. A stream that is longer still is sampled.
pub(super) const USUAL_BLOCK_BYTES: u64 = 1 << 20;
const USUAL_BLOCKS: u64 = 48;
/// A shorter stream is covered by blocks of about this size, or by smaller ones to make `MIN_BLOCKS`.
const SMALL_BLOCK_BYTES: u64 = 1 << 15;
const MIN_BLOCKS: u64 = 12;
/// A stream this short needs most of its bytes for training, so val and test together get only a sixth.
const SHORT_STREAM_BYTES: Range<u64> = 1 << 16..USUAL_BLOCKS * SMALL_BLOCK_BYTES;
const SHORT_STREAM_SPLITS: &str = "tttvtttstttt";

/// The size and place of the blocks. Whatever is not given is fitted to the traces' length.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct Options {
    /// Cover the whole stream with blocks, end to end; the letters of the splits then repeat.
    #[cfg_attr(feature = "clap", arg(long))]
    pub all: bool,
    /// How many blocks, spread evenly along the stream.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub blocks: Option<usize>,
    /// Cut the stream end to end, and keep one block in every N; this samples a pipe, whose length is unknown.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", conflicts_with_all = ["all", "blocks"]))]
    pub one_in: Option<NonZeroUsize>,
    /// Bytes of the stream in a block; where the rows spell no text, eight rows stand for a byte.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub block_bytes: Option<u64>,
    /// Bytes of earlier text stored with each block.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub ctx_bytes: Option<u64>,
    /// Where the first block starts.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub first_byte: Option<u64>,
    /// Bytes at the start of each block that are seen but not scored.
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub warmup_bytes: Option<u64>,
    /// A letter for each block, or with several streams for each stream: t train, v val, s test.
    #[cfg_attr(feature = "clap", arg(long, value_name = "LETTERS"))]
    pub splits: Option<String>,
    /// Do not read the whole trace for the corpus's cost; scores then have no projection.
    #[cfg_attr(feature = "clap", arg(long))]
    pub skip_anchor: bool,
    /// Stretches of the stream that no block may touch.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub keep_out: Vec<Range<u64>>,
    /// The streams that those stretches were measured in.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub kept_out_streams: Vec<Stream>,
    /// Online mixers to run over every row, so that the blocks hold their logits.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub online_before: Option<Mixers>,
}

impl Options {
    /// Those mixers, as a model of these columns has them.
    pub(super) fn online_mixers(&self, columns: &Columns, kind: StreamKind) -> Result<Option<Mixers>> {
        Mixers::before(self.online_before.clone(), columns, kind)
    }

    /// Whether any option says where the blocks of one stream lie.
    fn is_placed(&self) -> bool {
        let is_sized = self.one_in.is_some() || self.blocks.is_some() || self.block_bytes.is_some();
        is_sized || self.splits.is_some() || self.first_byte.is_some()
    }

    /// Whether one stream of this length is cut end to end. Otherwise its blocks are spread along it.
    pub(super) fn cuts_end_to_end(&self, bytes: u64) -> bool {
        self.all || self.one_in.is_some() || (!self.is_placed() && bytes <= USUAL_BLOCKS * USUAL_BLOCK_BYTES)
    }

    /// The start and end of each block that is kept, when `bytes` of a stream are cut end to end.
    pub(super) fn kept_blocks(&self, bytes: Range<u64>, block_bytes: u64) -> impl Iterator<Item = [u64; 2]> + use<> {
        cover(bytes, block_bytes, &self.keep_out).step_by(self.one_in.map_or(1, NonZeroUsize::get))
    }

    pub(super) fn check_for_several_streams(&self) -> Result<()> {
        let is_whole = self.blocks.is_none() && self.first_byte.is_none() && self.keep_out.is_empty();
        ensure!(is_whole, "several streams are packed whole; leave out `blocks`, `first_byte` and `keep_out`");
        Ok(())
    }
}

/// Blocks that fit their streams and do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PackPlan {
    pub corpus_bytes: u64,
    pub block_bytes: u64,
    pub ctx_bytes: u64,
    pub first_byte: u64,
    pub warmup_bytes: u64,
    pub splits: Vec<Split>,
    /// Each block's start and end, unless the blocks are of one size and evenly spread.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<[u64; 2]>,
    /// Each block's stream, if there are several.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "block_streams")]
    pub streams: Vec<usize>,
}

/// Blocks end to end over all of `bytes` that is not kept out. The last before each gap may be short.
fn cover(
    bytes: Range<u64>,
    block_bytes: u64,
    keep_out: &[Range<u64>],
) -> impl Iterator<Item = [u64; 2]> + Clone + use<> {
    let mut gaps: Vec<Range<u64>> = keep_out.iter().cloned().chain(std::iter::once(bytes.end..bytes.end)).collect();
    gaps.sort_by_key(|gap| gap.start);
    let free = gaps.into_iter().scan(bytes.start, move |start, gap| {
        Some(std::mem::replace(start, gap.end.max(*start))..gap.start.min(bytes.end))
    });
    let blocks = move |free: Range<u64>| {
        free.clone().step_by(block_bytes as usize).map(move |start| [start, free.end.min(start + block_bytes)])
    };
    free.flat_map(blocks)
}

fn splits(letters: &str) -> Option<Vec<Split>> {
    letters.chars().map(|letter| "tvs".find(letter).map(|at| Split::ALL[at])).collect()
}

/// Two thirds train, with val and test spread along the stream.
fn default_letters(blocks: usize) -> String {
    match blocks {
        ..3 => "tv"[..blocks].to_owned(),
        3..6 => "t".repeat(blocks - 2) + "vs",
        _ => "ttttvs".chars().cycle().take(blocks).collect(),
    }
}

/// The splits of `count` blocks or streams, from the user's letters or the default ones. The letters repeat.
fn assign_splits(letters: Option<&str>, count: usize) -> Result<Vec<Split>> {
    let pattern = splits(letters.unwrap_or(&default_letters(count.max(1)))).unwrap_or_default();
    ensure!(!pattern.is_empty(), "`splits` takes the letters t, v and s");
    Ok(pattern.into_iter().cycle().take(count).collect())
}

impl PackPlan {
    /// Fills in the defaults for streams of these lengths in bytes, and checks the result.
    pub fn new(lengths: &[u64], options: &Options, kind: StreamKind) -> Result<Self> {
        let options =
            &Options { ctx_bytes: if kind.is_text() { options.ctx_bytes } else { Some(0) }, ..options.clone() };
        match *lengths {
            [bytes] if !options.is_placed() && options.keep_out.is_empty() && SHORT_STREAM_BYTES.contains(&bytes) => {
                Self::of_short_stream(bytes, options)
            }
            [bytes] if options.cuts_end_to_end(bytes) => Self::whole(bytes, options),
            [bytes] => Self::sampled(bytes, options),
            _ => Self::of_files(lengths, options),
        }
    }

    /// A plan that has its sizes but no blocks yet. `longest` is the length in bytes of the longest stream.
    fn without_blocks(block_bytes: u64, longest: u64, options: &Options) -> Result<Self> {
        let plan = Self {
            corpus_bytes: longest,
            block_bytes,
            ctx_bytes: options.ctx_bytes.unwrap_or(block_bytes),
            first_byte: options.first_byte.unwrap_or(0),
            warmup_bytes: options.warmup_bytes.unwrap_or((block_bytes.min(longest) / 8).min(2048)),
            ..Self::default()
        };
        plan.check().map(|()| plan)
    }

    /// For a pipe, whose blocks are added as they come.
    pub(super) fn of_unknown_length(options: &Options, kind: StreamKind) -> Result<Self> {
        if options.blocks.is_some() {
            bail!("`blocks` needs the trace's length, which a pipe does not tell; give `block_bytes` and `one_in`");
        }
        assign_splits(options.splits.as_deref(), 1)?;
        let plan = Self::without_blocks(options.block_bytes.unwrap_or(USUAL_BLOCK_BYTES / 8), u64::MAX, options)?;
        Ok(Self { corpus_bytes: 0, ctx_bytes: if kind.is_text() { plan.ctx_bytes } else { 0 }, ..plan })
    }

    /// Gives the blocks their splits, once the streams' lengths are known.
    pub(super) fn with_lengths(mut self, lengths: &[u64], options: &Options) -> Result<Self> {
        let is_allowed = (1..=MAX_BLOCKS).contains(&self.ranges.len());
        ensure!(is_allowed, "there must be 1 to {MAX_BLOCKS} blocks; raise `block_bytes`, or keep less out");
        self.corpus_bytes = lengths.iter().sum();
        if lengths.len() == 1 {
            let splits = assign_splits(options.splits.as_deref(), self.ranges.len())?;
            return Ok(Self { splits, streams: Vec::new(), ..self });
        }
        options.check_for_several_streams()?;
        if options.splits.as_ref().is_some_and(|letters| letters.len() > lengths.len()) {
            bail!("`splits` has more letters than the {} streams, each of which takes one", lengths.len());
        }
        let of_streams = assign_splits(options.splits.as_deref(), lengths.len())?;
        // The compressor also starts each file cold, so no warm-up is left out of the score.
        let warmup_bytes = options.warmup_bytes.unwrap_or(0);
        Ok(Self { splits: self.streams.iter().map(|&stream| of_streams[stream]).collect(), warmup_bytes, ..self })
    }

    /// Assigns the default splits again, so that `val` and `test` get only blocks or streams that have a row to score.
    pub(super) fn assign_splits_among(&mut self, can_be_scored: &[bool]) {
        let unit = |index: usize| self.streams.get(index).copied().unwrap_or(index);
        let mut scorable: Vec<usize> =
            (0..can_be_scored.len()).filter(|&index| can_be_scored[index]).map(unit).collect();
        scorable.dedup();
        let splits = assign_splits(None, scorable.len()).expect("the default letters are sound");
        let split = |index: usize| scorable.binary_search(&unit(index)).map_or(Split::Train, |at| splits[at]);
        self.splits = (0..can_be_scored.len()).map(split).collect();
    }

    /// Blocks end to end along one stream.
    fn whole(bytes: u64, options: &Options) -> Result<Self> {
        let usual_blocks = (bytes / SMALL_BLOCK_BYTES).clamp(MIN_BLOCKS, USUAL_BLOCKS) / 6 * 6;
        // Whole sequences fill a block of a multiple of eight bytes.
        let usual = bytes.div_ceil(usual_blocks);
        let usual = if usual > 1024 { usual.next_multiple_of(8) } else { usual }.min(USUAL_BLOCK_BYTES);
        let fitting = options.blocks.map(|blocks| bytes.div_ceil(blocks.max(1) as u64));
        let mut plan = Self::without_blocks(options.block_bytes.or(fitting).unwrap_or(usual), bytes, options)?;
        plan.ranges = options.kept_blocks(plan.first_byte..bytes, plan.block_bytes).take(MAX_BLOCKS + 1).collect();
        plan.with_lengths(&[bytes], options)
    }

    /// Blocks end to end, with at least two each for val and test, and with the stream's end in the train split.
    fn of_short_stream(bytes: u64, options: &Options) -> Result<Self> {
        let blocks = (bytes / SMALL_BLOCK_BYTES).max(2 * MIN_BLOCKS) / MIN_BLOCKS * MIN_BLOCKS;
        let block_bytes = bytes.div_ceil(blocks).next_multiple_of(8);
        let ctx_bytes = options.ctx_bytes.or(Some((2 * block_bytes).min(SMALL_BLOCK_BYTES)));
        let splits = Some(SHORT_STREAM_SPLITS.into());
        Self::whole(bytes, &Options { block_bytes: Some(block_bytes), ctx_bytes, splits, ..options.clone() })
    }

    /// Each of several streams whole, in one block unless it is long.
    fn of_files(lengths: &[u64], options: &Options) -> Result<Self> {
        let longest = lengths.iter().copied().max().unwrap_or(0);
        let usual = longest.next_power_of_two().clamp(2 * SMALL_BLOCK_BYTES, USUAL_BLOCK_BYTES);
        let mut plan = Self::without_blocks(options.block_bytes.unwrap_or(usual), longest, options)?;
        let of_stream = |(stream, &bytes): (usize, &u64)| {
            options.kept_blocks(0..bytes, plan.block_bytes).map(move |range| (stream, range))
        };
        (plan.streams, plan.ranges) = lengths.iter().enumerate().flat_map(of_stream).take(MAX_BLOCKS + 1).unzip();
        plan.with_lengths(lengths, options)
    }

    fn sampled(bytes: u64, options: &Options) -> Result<Self> {
        let kept_out: u64 = options.keep_out.iter().map(|gap| gap.end.min(bytes).saturating_sub(gap.start)).sum();
        let lead_in = options.first_byte.or(options.ctx_bytes).unwrap_or(0).max(bytes / 128);
        let room = bytes.saturating_sub(lead_in).saturating_sub(kept_out);
        let fitting = (room / options.block_bytes.unwrap_or(2048).max(1)).saturating_sub(1) as usize;
        let default_blocks = if fitting >= 6 { fitting.min(USUAL_BLOCKS as usize) / 6 * 6 } else { 3 };
        let blocks =
            options.blocks.or(options.splits.as_ref().map(|letters| letters.chars().count())).unwrap_or(default_blocks);
        ensure!((1..=MAX_BLOCKS).contains(&blocks), "`blocks` is {blocks}, outside the limits of 1 to {MAX_BLOCKS}");
        let letters = options.splits.clone().unwrap_or_else(|| default_letters(blocks));
        let Some(splits) = splits(&letters).filter(|splits| splits.len() == blocks) else {
            bail!("`splits` must have one of the letters t, v and s for each of the {blocks} blocks");
        };
        let block_bytes =
            options.block_bytes.unwrap_or(1 << (room / (blocks as u64 + 1)).clamp(1, USUAL_BLOCK_BYTES).ilog2());
        let spare = bytes.saturating_sub(block_bytes.saturating_mul(blocks as u64));
        let usual_ctx_bytes = if options.first_byte.is_some() { block_bytes } else { block_bytes.min(spare) };
        let ctx_bytes = options.ctx_bytes.unwrap_or(usual_ctx_bytes);
        let first_byte = options.first_byte.unwrap_or(ctx_bytes.max((bytes / 128).min(4 << 20).min(spare)));
        let warmup_bytes = options.warmup_bytes.unwrap_or((block_bytes / 8).min(2048));
        let mut plan =
            Self { corpus_bytes: bytes, block_bytes, ctx_bytes, first_byte, warmup_bytes, splits, ..Self::default() };
        plan.check()?;
        if !options.keep_out.is_empty() {
            let free = cover(first_byte..bytes, block_bytes, &options.keep_out);
            let free = free.filter(|[start, end]| end - start == block_bytes);
            let room = free.clone().count();
            ensure!(room >= blocks, "only {room} blocks fit beside what is kept out; lower `blocks` or `block_bytes`");
            let chosen: Vec<usize> = (0..blocks).map(|at| at * (room - 1) / (blocks - 1).max(1)).collect();
            plan.ranges =
                free.enumerate().filter(|own| chosen.binary_search(&own.0).is_ok()).map(|own| own.1).collect();
        }
        Ok(plan)
    }

    fn check(&self) -> Result<()> {
        let Self { corpus_bytes, block_bytes, ctx_bytes, first_byte, warmup_bytes, .. } = *self;
        let blocks = self.splits.len() as u64;
        let is_allowed = block_bytes > 0 && block_bytes.max(ctx_bytes) <= MAX_BLOCK_BYTES as u64;
        ensure!(is_allowed, "`block_bytes` must be at least 1, and it and `ctx_bytes` at most {MAX_BLOCK_BYTES}");
        if warmup_bytes >= block_bytes {
            bail!("`warmup_bytes` {warmup_bytes} leaves nothing of a block of {block_bytes} to score; lower it");
        }
        if first_byte.saturating_add(blocks * block_bytes) > corpus_bytes {
            bail!(
                "{blocks} blocks of {block_bytes} bytes from byte {first_byte} would overlap or pass the end of the \
                 {corpus_bytes} bytes recorded; lower `blocks` or `block_bytes`"
            );
        }
        Ok(())
    }

    pub fn id(index: usize) -> String {
        format!("b{index:03}")
    }

    pub fn stream(&self, index: usize) -> usize {
        self.streams.get(index).copied().unwrap_or(0)
    }

    /// Where a block lies in its stream.
    pub fn bytes(&self, index: usize) -> Range<u64> {
        if let Some(&[start, end]) = self.ranges.get(index) {
            return start..end;
        }
        let span = u128::from(self.corpus_bytes - self.block_bytes - self.first_byte);
        let start = self.first_byte + (index as u128 * span / (self.splits.len() as u128 - 1).max(1)) as u64;
        start..start + self.block_bytes
    }

    /// Where a block's context lies. It is shorter than `ctx_bytes` only near the stream's start.
    pub fn context(&self, index: usize) -> Range<u64> {
        self.bytes(index).start.saturating_sub(self.ctx_bytes)..self.bytes(index).start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_for_enwik9_are_the_users_layout() {
        let plan = PackPlan::new(&[587_138_826], &Options::default(), StreamKind::Text).unwrap();
        let sizes = [plan.block_bytes, plan.ctx_bytes, plan.first_byte, plan.warmup_bytes];
        assert_eq!(sizes, [1 << 20, 1 << 20, 4 << 20, 2048]);
        assert_eq!(Split::ALL.map(|split| plan.splits.iter().filter(|&&own| own == split).count()), [32, 8, 8]);
        assert_eq!(plan.bytes(47).end, 587_138_826);
    }

    #[test]
    fn defaults_fit_any_length() {
        for bytes in (4..5000).chain((13..40).map(|power| (1 << power) - 1)) {
            let plan = PackPlan::new(&[bytes], &Options::default(), StreamKind::Text).unwrap();
            assert!(Split::ALL.iter().all(|split| plan.splits.contains(split)), "{bytes}");
        }
    }

    #[test]
    fn a_short_stream_is_mostly_trained_on_and_still_gives_intervals() {
        let plan = PackPlan::new(&[300_000], &Options::default(), StreamKind::Text).unwrap();
        assert_eq!(Split::ALL.map(|split| plan.splits.iter().filter(|&&own| own == split).count()), [20, 2, 2]);
        assert!(plan.bytes(0).start == 0 && plan.bytes(23).end == 300_000 && plan.splits[23] == Split::Train);
    }

    #[test]
    fn all_covers_exactly_what_is_not_kept_out() {
        let keep_out = vec![700..900, 250..300, 280..410];
        let options = Options { all: true, block_bytes: Some(200), keep_out, ..Options::default() };
        let plan = PackPlan::new(&[1000], &options, StreamKind::Text).unwrap();
        assert_eq!(plan.ranges, [[0, 200], [200, 250], [410, 610], [610, 700], [900, 1000]]);
        assert_eq!([plan.context(0), plan.context(1), plan.context(2)], [0..0, 0..200, 210..410]);
    }

    #[test]
    fn overlap_is_refused() {
        let options = Options { blocks: Some(5), block_bytes: Some(2048), ..Options::default() };
        assert!(PackPlan::new(&[8192], &options, StreamKind::Text).unwrap_err().to_string().contains("overlap"));
    }
}
