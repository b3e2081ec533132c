//! What a model was fitted on, so that a score on any of it can say so.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Digits of a block's fingerprint that a model file keeps. Every byte of it may count in a prize.
const FINGERPRINT_DIGITS: usize = 10;

/// Names the text that a compressor coded, however it was recorded or cut.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// Its length, as far as it was recorded.
    pub bytes: u64,
    /// A hash of each of [`Self::PREFIXES`] that it has. A data set from elsewhere may give none.
    pub hashes: Vec<String>,
}

impl Stream {
    /// The lengths of the starts that are hashed.
    pub const PREFIXES: [usize; 3] = [256, 4096, 65536];

    /// Whether they start alike as far as both were hashed, or else are of one length.
    pub fn is_same(&self, other: &Self) -> bool {
        self.hashes.iter().zip(&other.hashes).next_back().map_or(self.bytes == other.bytes, |(own, other)| own == other)
    }
}

/// The parts of one stream that a model was fitted on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    stream: Stream,
    /// Starts and ends in bytes, ascending and apart.
    ranges: Vec<[u64; 2]>,
}

/// What a model was fitted on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The digest of its data set, or of the first of several.
    pub dataset_digest: String,
    /// The fingerprint of every block that it, or a model that it started from, was fitted on.
    pub trained_on: BTreeSet<String>,
    /// Where those blocks lie. A version 1 file does not say.
    #[serde(default)]
    seen: Vec<Seen>,
    /// The split of each block that its config moved, by block id.
    pub moved: BTreeMap<String, String>,
    /// The config, without its `data` table.
    pub config: serde_json::Value,
    /// Whose text it was fitted on, in the words of the config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credit: Option<String>,
}

impl Provenance {
    /// Notes a block that the model is fitted on.
    pub fn add_block(&mut self, fingerprint: &str, stream: &Stream, bytes: Range<u64>) {
        self.trained_on.insert(fingerprint.into());
        self.add_range(stream, [bytes.start, bytes.end]);
    }

    fn add_range(&mut self, stream: &Stream, range: [u64; 2]) {
        let at = self.seen.iter().position(|seen| seen.stream == *stream).unwrap_or_else(|| {
            self.seen.push(Seen { stream: stream.clone(), ranges: Vec::new() });
            self.seen.len() - 1
        });
        let ranges = &mut self.seen[at].ranges;
        ranges.insert(ranges.partition_point(|other| *other < range), range);
        ranges.dedup_by(|later, earlier| {
            let touches = later[0] <= earlier[1];
            earlier[1] = if touches { earlier[1].max(later[1]) } else { earlier[1] };
            touches
        });
    }

    /// The same, as a model file stores it.
    pub(super) fn shortened(&self) -> Self {
        let shorten = |fingerprint: &String| fingerprint.chars().take(FINGERPRINT_DIGITS).collect();
        Self { trained_on: self.trained_on.iter().map(shorten).collect(), ..self.clone() }
    }

    /// Notes all that an earlier model, whose weights this one starts from, was fitted on.
    pub fn inherit(&mut self, earlier: &Self) {
        self.trained_on.extend(earlier.trained_on.iter().cloned());
        for Seen { stream, ranges } in &earlier.seen {
            ranges.iter().for_each(|&range| self.add_range(stream, range));
        }
        self.credit = self.credit.take().or_else(|| earlier.credit.clone());
    }

    /// How many of these bytes of a stream the model was fitted on; unknown if it does not say where its blocks lie.
    pub fn overlap(&self, stream: &Stream, bytes: Range<u64>) -> Option<u64> {
        let mut same = Self::default();
        for seen in self.seen.iter().filter(|seen| seen.stream.is_same(stream)) {
            seen.ranges.iter().for_each(|&range| same.add_range(stream, range));
        }
        let shared = |&[start, end]: &[u64; 2]| end.min(bytes.end).saturating_sub(start.max(bytes.start));
        (!self.seen.is_empty()).then(|| same.seen.iter().flat_map(|seen| &seen.ranges).map(shared).sum())
    }

    /// Whether the model was fitted on any of a block.
    pub fn has_seen(&self, fingerprint: &str, stream: &Stream, bytes: Range<u64>) -> bool {
        let mut starts =
            (FINGERPRINT_DIGITS..=fingerprint.len().min(64)).filter_map(|digits| fingerprint.get(..digits));
        starts.any(|start| self.trained_on.contains(start)) || self.overlap(stream, bytes) > Some(0)
    }
}
