//! What a model was fitted on, so that a score on any of it can say so.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Digits of a block's fingerprint that a model file keeps: few, since compression contests count the file's size.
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

    /// Whether both streams have all the hashed prefixes, and those are equal.
    pub fn starts_alike(&self, other: &Self) -> bool {
        self.hashes.len() == Self::PREFIXES.len() && self.hashes == other.hashes
    }

    /// Whether they are probably one text. Many files open with the same licence, so the shortest hash counts only
    /// for streams of one length.
    pub fn is_same(&self, other: &Self) -> bool {
        let hashes = self.hashes.iter().zip(&other.hashes);
        hashes.clone().all(|(own, other)| own == other) && (hashes.len() > 1 || self.bytes == other.bytes)
    }
}

/// A stretch of text that can be recognised at any offset of any stream, by the hashes of evenly spaced windows of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Passage {
    /// Its length in bytes.
    pub bytes: u64,
    /// Eight hexadecimal digits for each window, from the one at its start to the one at its end.
    pub windows: String,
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
    /// The text of those blocks. A file of an earlier release does not have it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passages: BTreeSet<Passage>,
    /// The split of each block that its config moved, by block id.
    pub moved: BTreeMap<String, String>,
    /// The config, without its `data` table.
    pub config: serde_json::Value,
    /// The attribution for the training text, as the config gives it.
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
        let at = self.seen.iter().rposition(|seen| seen.stream == *stream).unwrap_or_else(|| {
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

    /// This provenance with its fingerprints shortened, as a model file stores it.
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
        self.passages.extend(earlier.passages.iter().cloned());
        self.credit = self.credit.take().or_else(|| earlier.credit.clone());
    }

    /// Whether it says where its blocks lie, which a version 1 file does not.
    pub fn has_ranges(&self) -> bool {
        !self.seen.is_empty()
    }

    /// The bytes that the model was fitted on, in the streams that are wanted.
    pub fn ranges_in(&self, is_wanted: impl Fn(&Stream) -> bool) -> Vec<Range<u64>> {
        let wanted = self.seen.iter().filter(|seen| is_wanted(&seen.stream));
        wanted.flat_map(|seen| seen.ranges.iter().map(|&[start, end]| start..end)).collect()
    }

    /// Whether the model was fitted on a block with this fingerprint.
    pub fn has_block(&self, fingerprint: &str) -> bool {
        let mut starts =
            (FINGERPRINT_DIGITS..=fingerprint.len().min(64)).filter_map(|digits| fingerprint.get(..digits));
        starts.any(|start| self.trained_on.contains(start))
    }
}
