//! Captures: a model's probabilities for every row, a safetensors file for each block.

use std::fs::File;
use std::path::{Path, PathBuf};

use mixtrain_data::Block;
use mixtrain_data::manifest::{Half, MAX_BLOCK_BYTES};
use mixtrain_runtime::{Probability, ProbabilityBits};
use mixtrain_support::files::{check_version, holds_files, lock_folder, read_json, read_limited, sha256};
use mixtrain_support::replace::{replace, replace_json};
use mixtrain_support::stores::{MANIFEST, check_unclaimed};
use mixtrain_support::{At, Error, Result, bail_at, ensure_at};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::summary::BlockScore;

/// The newest version, which is written only for probabilities of more than 16 bits.
const FORMAT_VERSION: u32 = 2;
const KEY: &str = "probabilities";
const MAX_FILE_BYTES: u64 = 32 * MAX_BLOCK_BYTES as u64 + (1 << 20);

/// What was captured. An unfinished capture is resumed only for the same subject.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Subject {
    pub model_digest: String,
    pub dataset_digest: String,
    pub mode: Option<String>,
    pub engine: Option<String>,
    pub split: Option<String>,
    /// The bits of the captured probabilities.
    #[serde(default, skip_serializing_if = "ProbabilityBits::is_narrow")]
    pub probability_bits: ProbabilityBits,
}

impl Subject {
    fn dtype(&self) -> Dtype {
        if self.probability_bits.is_narrow() { Dtype::U16 } else { Dtype::U32 }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Coverage {
    complete: bool,
    declared_records: usize,
    present_records: usize,
    #[serde(default)]
    missing_indices_sample: Vec<usize>,
}

/// One block's file. Fields have the names of the manifest's keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct CapturedBlock {
    pub index: usize,
    pub file: String,
    pub key: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    pub size_bytes: u64,
    pub sha256: String,
    pub payload_sha256: String,
    pub scored_rows: usize,
    pub id: String,
    pub half: Half,
    #[serde(default)]
    pub trained_on: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Manifest {
    format_version: u32,
    /// Read on its own, since serde would hold every unknown key in memory for it.
    #[serde(flatten, skip_deserializing)]
    subject: Subject,
    capture_content_digest: String,
    coverage: Coverage,
    records: Vec<CapturedBlock>,
}

fn content_digest(records: &[CapturedBlock]) -> String {
    sha256(records.iter().map(|record| record.payload_sha256.as_str()).collect::<String>())
}

/// A capture on disk.
#[derive(Debug)]
pub struct Capture {
    /// Where it is.
    pub folder: PathBuf,
    manifest: Manifest,
}

impl Capture {
    fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let kind = "capture manifest";
        check_version(&path, kind, FORMAT_VERSION)?;
        let manifest = Manifest { subject: read_json(&path, kind)?, ..read_json(&path, kind)? };
        Ok(Self { folder: folder.to_owned(), manifest })
    }

    /// Opens a complete capture.
    pub fn open(folder: &Path) -> Result<Self> {
        let capture = Self::read(folder)?;
        let Manifest { coverage, records, capture_content_digest, .. } = &capture.manifest;
        let [present, declared] = [records.len(), coverage.declared_records];
        ensure_at!(
            coverage.complete && present == declared && present > 0,
            folder,
            "is incomplete, with {present} of {declared} blocks; run the same `mixtrain eval` with `capture` again"
        );
        let problem = "capture_content_digest does not match the records' payload_sha256 hashes; capture again";
        ensure_at!(*capture_content_digest == content_digest(records), &folder.join(MANIFEST), "{problem}");
        Ok(capture)
    }

    /// What it is a capture of.
    pub fn subject(&self) -> &Subject {
        &self.manifest.subject
    }

    /// Its records, in block order.
    pub fn records(&self) -> &[CapturedBlock] {
        &self.manifest.records
    }

    /// The record of a block.
    pub fn record_of(&self, block: &Block) -> Result<&CapturedBlock> {
        let id = block.id();
        let rows = block.rows();
        let missing = || format!("has no record of block {id} with {rows} rows; name the `split` that was captured");
        let record = self.records().iter().find(|record| record.id == id && record.shape == [rows]);
        record.ok_or_else(|| Error::file(&self.folder, missing()))
    }

    /// A record's probabilities, checked against both of its hashes.
    pub fn probabilities(&self, record: &CapturedBlock) -> Result<Vec<Probability>> {
        let name = record.file.as_str();
        let is_plain = Path::new(name).file_name().is_some_and(|own| own == name);
        ensure_at!(is_plain, &self.folder, "the file {name:?} is not a plain name; keep records beside the manifest");
        let path = self.folder.join(&record.file);
        let bytes = read_limited(&path, MAX_FILE_BYTES, "capture record")?;
        let is_intact = bytes.len() as u64 == record.size_bytes && sha256(&bytes) == record.sha256;
        ensure_at!(is_intact, &path, "its size or sha256 hash differs from the manifest's; capture again");
        let tensor = SafeTensors::deserialize(&bytes).and_then(|file| file.tensor(&record.key)).at(&path)?;
        let bits = self.subject().probability_bits;
        let dtype = self.subject().dtype();
        let has_shape = tensor.dtype() == dtype && tensor.shape() == record.shape && !tensor.data().is_empty();
        ensure_at!(has_shape, &path, "its tensor is not {dtype} in the manifest's shape; capture again");
        let has_payload = sha256(tensor.data()) == record.payload_sha256;
        ensure_at!(has_payload, &path, "its payload_sha256 hash differs from the manifest's; capture again");
        let elements = tensor.data().chunks(dtype.bitsize() / 8);
        let numerators = elements.map(|bytes| bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte)));
        match numerators.clone().find(|p| !(1..=bits.largest()).contains(p)) {
            Some(p) => bail_at!(&path, "holds a probability of {p}, outside 1 to {}; capture again", bits.largest()),
            None => Ok(numerators.map(|p| Probability::new(p, bits)).collect()),
        }
    }
}

/// A capture being written. Its manifest lists only finished blocks, and may lack the last sixteenth of them.
pub struct CaptureWriter {
    capture: Capture,
    _lock: File,
}

impl CaptureWriter {
    /// Starts a capture of `blocks` blocks, or goes on with the one in `folder`.
    pub fn new(folder: &Path, subject: Subject, blocks: usize) -> Result<Self> {
        check_unclaimed(folder)?;
        let records = match Capture::read(folder) {
            Ok(old) if *old.subject() == subject && old.manifest.coverage.declared_records == blocks => {
                old.manifest.records
            }
            _ if !holds_files(folder) => Vec::new(),
            _ => bail_at!(
                folder,
                "holds other files, or a capture of another model, data set, split or device; choose another folder"
            ),
        };
        let manifest = Manifest {
            format_version: if subject.probability_bits.is_narrow() { 1 } else { FORMAT_VERSION },
            subject,
            capture_content_digest: String::new(),
            coverage: Coverage { declared_records: blocks, ..Coverage::default() },
            records,
        };
        let mut writer = Self { _lock: lock_folder(folder)?, capture: Capture { folder: folder.to_owned(), manifest } };
        writer.save().map(|()| writer)
    }

    /// The probabilities that an earlier attempt stored for a block, if they are sound.
    pub fn stored(&self, block: &Block, scored_rows: usize) -> Option<Vec<Probability>> {
        let record = self.capture.record_of(block).ok().filter(|record| record.scored_rows == scored_rows)?;
        self.capture.probabilities(record).ok()
    }

    /// Stores the block at `index` among those captured.
    pub fn store(
        &mut self,
        index: usize,
        block: &Block,
        probabilities: &[Probability],
        score: &BlockScore,
    ) -> Result<()> {
        let file = format!("{}.safetensors", block.id());
        let dtype = self.capture.subject().dtype();
        let numerators = probabilities.iter().map(|p| p.numerator(self.capture.subject().probability_bits));
        let payload: &Vec<u8> =
            &numerators.flat_map(|p| p.to_le_bytes().into_iter().take(dtype.bitsize() / 8)).collect();
        let path = self.capture.folder.join(&file);
        let tensor = TensorView::new(dtype, vec![probabilities.len()], payload).at(&path)?;
        let bytes = safetensors::serialize([(KEY, tensor)], None).at(&path)?;
        replace(&path, &bytes)?;
        let records = &mut self.capture.manifest.records;
        records.retain(|record| record.index != index);
        records.push(CapturedBlock {
            index,
            file,
            key: KEY.into(),
            dtype: dtype.to_string(),
            shape: vec![probabilities.len()],
            size_bytes: bytes.len() as u64,
            sha256: sha256(&bytes),
            payload_sha256: sha256(payload),
            scored_rows: score.rows,
            id: score.id.clone(),
            half: score.half,
            trained_on: score.trained_on,
        });
        // Writing the manifest after each of thousands of blocks would take time quadratic in their number.
        let Manifest { coverage, records, .. } = &self.capture.manifest;
        let is_due = records.len() > coverage.present_records * 17 / 16 || records.len() == coverage.declared_records;
        if is_due { self.save() } else { Ok(()) }
    }

    fn save(&mut self) -> Result<()> {
        let Manifest { coverage, records, capture_content_digest, .. } = &mut self.capture.manifest;
        records.sort_by_key(|record| record.index);
        let is_missing = |index: &usize| records.binary_search_by_key(index, |record| record.index).is_err();
        coverage.missing_indices_sample = (0..coverage.declared_records).filter(is_missing).take(16).collect();
        coverage.complete = coverage.missing_indices_sample.is_empty();
        coverage.present_records = records.len();
        *capture_content_digest = content_digest(records);
        replace_json(&self.capture.folder.join(MANIFEST), &self.capture.manifest)
    }
}
