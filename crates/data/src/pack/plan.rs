//! Where the blocks of a trace lie.

use serde::{Deserialize, Serialize};

use crate::manifest::{MAX_BLOCK_BYTES, MAX_BLOCKS, Split};

/// What the user chose; the rest is fitted to the trace's length.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Options {
    pub blocks: Option<usize>,
    pub block_bytes: Option<u64>,
    pub ctx_bytes: Option<u64>,
    pub first_byte: Option<u64>,
    pub warmup_bytes: Option<u64>,
    /// A letter a block: `t` train, `v` val, `s` test.
    pub splits: Option<String>,
    /// Do not read the whole trace for the corpus's cost.
    pub skip_anchor: bool,
}

/// A layout whose blocks fit the stream and do not overlap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Plan {
    pub corpus_bytes: u64,
    pub block_bytes: u64,
    pub ctx_bytes: u64,
    pub first_byte: u64,
    pub warmup_bytes: u64,
    pub splits: Vec<Split>,
}

/// Two thirds train, with val and test spread along the stream.
fn default_letters(blocks: usize) -> String {
    match blocks {
        ..3 => "tv"[..blocks].to_owned(),
        3..6 => "t".repeat(blocks - 2) + "vs",
        _ => "ttttvs".chars().cycle().take(blocks).collect(),
    }
}

impl Plan {
    /// Fills in the defaults for a stream of `bytes`, and checks the result.
    pub fn new(bytes: u64, options: &Options) -> Result<Self, String> {
        let lead_in = options.first_byte.or(options.ctx_bytes).unwrap_or(0).max(bytes / 128);
        let room = bytes.saturating_sub(lead_in);
        let fitting = (room / options.block_bytes.unwrap_or(2048).max(1)).saturating_sub(1) as usize;
        let default_blocks = if fitting >= 6 { fitting.min(48) / 6 * 6 } else { 3 };
        let blocks =
            options.blocks.or(options.splits.as_ref().map(|letters| letters.chars().count())).unwrap_or(default_blocks);
        if !(1..=MAX_BLOCKS).contains(&blocks) {
            return Err(format!("--blocks is {blocks}, outside the limits of 1 to {MAX_BLOCKS}"));
        }
        let letters = options.splits.clone().unwrap_or_else(|| default_letters(blocks));
        let split = |letter: char| "tvs".find(letter).map(|at| Split::ALL[at]);
        let splits: Option<Vec<Split>> = letters.chars().map(split).collect();
        let Some(splits) = splits.filter(|splits| splits.len() == blocks) else {
            return Err(format!("--splits must have one of the letters t, v and s for each of the {blocks} blocks"));
        };
        let block_bytes = options.block_bytes.unwrap_or(1 << (room / (blocks as u64 + 1)).clamp(1, 1 << 20).ilog2());
        let spare = bytes.saturating_sub(block_bytes.saturating_mul(blocks as u64));
        let ctx_bytes = options.ctx_bytes.unwrap_or(block_bytes.min(options.first_byte.unwrap_or(spare)));
        let first_byte = options.first_byte.unwrap_or(ctx_bytes.max((bytes / 128).min(4 << 20).min(spare)));
        let warmup_bytes = options.warmup_bytes.unwrap_or((block_bytes / 8).min(2048));
        let plan = Self { corpus_bytes: bytes, block_bytes, ctx_bytes, first_byte, warmup_bytes, splits };
        plan.check().map(|()| plan)
    }

    fn check(&self) -> Result<(), String> {
        let Self { corpus_bytes, block_bytes, ctx_bytes, first_byte, warmup_bytes, .. } = *self;
        let blocks = self.splits.len() as u64;
        if block_bytes == 0 || block_bytes.max(ctx_bytes) > MAX_BLOCK_BYTES as u64 {
            return Err(format!("--block-bytes must be at least 1, and it and --ctx-bytes at most {MAX_BLOCK_BYTES}"));
        }
        if warmup_bytes >= block_bytes {
            return Err(format!(
                "--warmup-bytes {warmup_bytes} leaves nothing of a block of {block_bytes} to score; lower it"
            ));
        }
        if ctx_bytes > first_byte {
            return Err(format!(
                "--first-byte {first_byte} leaves no room for --ctx-bytes {ctx_bytes} before it; raise it"
            ));
        }
        if first_byte.saturating_add(blocks * block_bytes) > corpus_bytes {
            return Err(format!(
                "{blocks} blocks of {block_bytes} bytes from byte {first_byte} would overlap or pass the end of the \
                 {corpus_bytes} bytes recorded; lower --blocks or --block-bytes"
            ));
        }
        Ok(())
    }

    /// A block's name.
    pub fn id(index: usize) -> String {
        format!("b{index:03}")
    }

    /// A block's offset in the stream.
    pub fn start(&self, index: usize) -> u64 {
        let span = u128::from(self.corpus_bytes - self.block_bytes - self.first_byte);
        self.first_byte + (index as u128 * span / (self.splits.len() as u128 - 1).max(1)) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_for_enwik9_are_the_users_layout() {
        let plan = Plan::new(587_138_826, &Options::default()).unwrap();
        assert_eq!(
            [plan.block_bytes, plan.ctx_bytes, plan.first_byte, plan.warmup_bytes],
            [1 << 20, 1 << 20, 4 << 20, 2048]
        );
        assert_eq!(Split::ALL.map(|split| plan.splits.iter().filter(|&&own| own == split).count()), [32, 8, 8]);
        assert_eq!(plan.start(47) + plan.block_bytes, 587_138_826);
    }

    #[test]
    fn defaults_fit_any_length() {
        for bytes in (4..5000).chain((13..40).map(|power| (1 << power) - 1)) {
            let plan = Plan::new(bytes, &Options::default()).unwrap();
            assert!(Split::ALL.iter().all(|split| plan.splits.contains(split)), "{bytes}");
        }
    }

    #[test]
    fn overlap_is_refused() {
        let options = Options { blocks: Some(5), block_bytes: Some(2048), ..Options::default() };
        assert!(Plan::new(8192, &options).unwrap_err().contains("overlap"));
    }
}
