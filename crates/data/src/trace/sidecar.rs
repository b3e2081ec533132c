//! The `.meta` and `.bytes` files that may lie beside a `res_v3` trace.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use mixtrain_support::files::{open_at, read_text};
use mixtrain_support::replace::replace;
use mixtrain_support::{At, Error, Result, ensure_at};

use super::record::RECORD_BYTES;
use crate::layout::{FINAL_P, Layout, SLOTS};

const FIXED_KEYS: [(&str, &str); 5] =
    [("format", "res_v3"), ("record_bytes", "56"), ("n_stage1", "25"), ("elem", "f16"), ("endian", "little")];

/// Where a side file may be: `x.meta` or `x.res.meta` for `x.res`. The first is where we write.
fn candidate_paths(trace: &Path, extension: &str) -> [PathBuf; 2] {
    let added = trace.with_added_extension(extension);
    let is_res = trace.extension().is_some_and(|own| own == "res");
    [if is_res { trace.with_extension(extension) } else { added.clone() }, added]
}

fn find(trace: &Path, extension: &str) -> Option<PathBuf> {
    candidate_paths(trace, extension).into_iter().find(|path| path.is_file())
}

/// What a `.meta` file adds to a trace. Without one, the trace is cmix's.
#[derive(Clone, Debug, Default)]
pub struct Meta {
    pub source: Option<String>,
    pub slots: Option<Vec<u8>>,
    /// The columns that the user has shown not to leak the bit that they predict.
    pub vouched: BTreeSet<String>,
}

impl Meta {
    /// Reads the `.meta` of a trace of `size` bytes, and checks that it describes that trace.
    pub fn read(trace: &Path, size: u64) -> Result<Self> {
        let Some(path) = find(trace, "meta") else { return Ok(Self::default()) };
        let text = read_text(&path, 1 << 20, ".meta file")?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        let keys: HashMap<String, &str> = pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim())).collect();
        let wrong = |key: &str, want: &str| {
            Error::file(&path, format!("{key} is {:?}, but {want}; correct or remove this file", keys[key]))
        };
        for (key, expected) in FIXED_KEYS {
            if keys.get(key).is_some_and(|value| !value.eq_ignore_ascii_case(expected)) {
                return Err(wrong(key, &format!("only {key}={expected} can be read")));
            }
        }
        for (key, unit) in [("total_bit_records", RECORD_BYTES), ("total_byte_records", 8 * RECORD_BYTES)] {
            let Some(value) = keys.get(key) else { continue };
            // A torn last byte may or may not have been counted.
            let fitting = size / (8 * RECORD_BYTES) * 8 * RECORD_BYTES..=size.next_multiple_of(8 * RECORD_BYTES);
            if !value.parse::<u64>().is_ok_and(|count| fitting.contains(&count.saturating_mul(unit))) {
                let held = size / unit;
                return Err(wrong(key, &format!("the trace holds {held}, so it is cut short or from another run")));
            }
        }
        if keys.get("truncated").is_some_and(|&value| value != "0" && !value.eq_ignore_ascii_case("false")) {
            let path = path.display();
            tracing::warn!("{path}: the recording was truncated, so the trace covers only the start of its stream");
        }
        let slots = keys.get("slots").map(|list| {
            let slot = |text: &str| text.trim().parse().ok().filter(|&slot| usize::from(slot) < SLOTS);
            let slots: Option<Vec<u8>> = list.split(',').map(slot).collect();
            let slots = slots.filter(|slots| Layout::res_v3(None, Some(slots)).columns.check().is_ok());
            slots.ok_or_else(|| wrong("slots", "it must list different slots from 0 to 25, between commas"))
        });
        let vouched = keys.get("vouched").into_iter().flat_map(|names| names.split(','));
        let meta = Self {
            source: keys.get("source").map(|&name| name.to_owned()),
            slots: slots.transpose()?,
            vouched: vouched.map(|name| name.trim().to_owned()).collect(),
        };
        let is_known = |name: &String| name == FINAL_P || meta.layout().columns.find(name).is_some();
        let rule = "it must list names of columns, such as mixer.3 or lstm, or final_p, between commas";
        if meta.vouched.iter().all(is_known) { Ok(meta) } else { Err(wrong("vouched", rule)) }
    }

    pub fn layout(&self) -> Layout {
        Layout { vouched: self.vouched.clone(), ..Layout::res_v3(self.source.clone(), self.slots.as_deref()) }
    }

    /// Where the `.meta` of a trace is written.
    pub fn path(trace: &Path) -> PathBuf {
        candidate_paths(trace, "meta")[0].clone()
    }

    /// Writes the `.meta` of a finished trace of `bytes` coded bytes.
    pub fn write(trace: &Path, source: &str, slots: &[u8], bytes: u64) -> Result<()> {
        let fixed = FIXED_KEYS.map(|(key, value)| format!("{key}={value}\n")).concat();
        let slots = slots.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
        let totals = format!("total_bit_records={}\ntotal_byte_records={bytes}\ntruncated=0\n", 8 * bytes);
        replace(&Self::path(trace), format!("{fixed}source={source}\nslots={slots}\n{totals}"))
    }
}

/// A `.bytes` file: each byte of the stream and its cost, in five bytes.
#[derive(Debug)]
pub struct ByteCosts {
    pub path: PathBuf,
}

impl ByteCosts {
    /// The file for a trace of `bytes` coded bytes, if there is one that covers them all.
    pub fn open(trace: &Path, bytes: u64) -> Result<Option<Self>> {
        let Some(path) = find(trace, "bytes") else { return Ok(None) };
        let held = path.metadata().at(&path)?.len() / 5;
        if held != bytes {
            let action = if held < bytes { "ignoring it" } else { "using only those" };
            tracing::warn!("{}: covers {held} bytes where the trace covers {bytes}; {action}", path.display());
        }
        Ok((held >= bytes).then_some(Self { path }))
    }

    /// A stretch of the stream, and its cost in bits.
    pub fn read(&self, bytes: Range<u64>) -> Result<(Vec<u8>, f64)> {
        let mut entries = vec![[0; 5]; (bytes.end - bytes.start) as usize];
        let mut file = open_at(&self.path, 5 * bytes.start).at(&self.path)?;
        file.read_exact(entries.as_flattened_mut()).at(&self.path)?;
        let bits: f64 = entries.iter().map(|&[_, cost @ ..]| f64::from(f32::from_le_bytes(cost))).sum();
        let is_possible = bits.is_finite() && bits >= 0.0;
        ensure_at!(is_possible, &self.path, "holds an impossible cost after byte {}; remove this file", bytes.start);
        Ok((entries.iter().map(|entry| entry[0]).collect(), bits))
    }
}
