//! The benchmark's rows: a made-up trace, packed and prepared as a real one is.

use std::fs;
use std::path::Path;

use mixtrain_data::DataSet;
use mixtrain_data::pack::{Options, pack};
use mixtrain_data::trace::Trace;
use mixtrain_runtime::spec::Spec;
use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_support::progress::Silent;
use mixtrain_support::{At, Result};
use mixtrain_train::cache::Cache;
use mixtrain_train::calibrate::{fit_front, fit_sure_rows};
use mixtrain_train::config::Config as Settings;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;
use rayon::prelude::*;
use tempfile::TempDir;

use crate::config::Config;
use crate::context::Context;

/// The inputs of cmix's final mixer.
pub const USUAL_EXPERTS: usize = 24;
/// There are several blocks, so that they are prepared in parallel.
const BLOCKS: usize = 8;
/// A block's rows are a multiple of this, so that it holds whole sequences of the usual lengths.
const BLOCK_ROWS: usize = 1024;
const CONTEXT_BYTES: usize = 64;
/// A record starts with `final_p`, the bit and the final mixer's logit.
const FIRST_EXPERT: usize = 4;
/// The logit of one quantisation step of a column.
const SCALE: f32 = 0.094;
/// Roughly what a prepared row holds beside its experts.
const OTHER_ROW_BYTES: usize = 68;
/// The context tables are kept small, since their size changes no shape and large tables are slow to clear.
const TABLE_BITS: u32 = 12;

/// A model to measure.
pub struct Case {
    pub name: String,
    pub settings: Settings,
    experts: usize,
}

impl Case {
    pub fn new(name: &str, config: Config, experts: usize) -> Result<Self> {
        // The config's own data set is never opened.
        let mut settings = config.data([name]).resolve()?;
        settings.features.table_bits = settings.features.table_bits.min(TABLE_BITS);
        settings.regions = Default::default();
        Ok(Self { name: name.into(), settings, experts })
    }

    /// Makes `rows` rows for [`USUAL_EXPERTS`], or about as many bytes for other counts. The corpus maps the folder.
    pub fn prepare(&self, context: &Context, rows: usize) -> Result<(TempDir, Spec, Corpus)> {
        let parent = context.cache_dir.clone().unwrap_or_else(std::env::temp_dir);
        fs::create_dir_all(&parent).at(&parent)?;
        let folder = TempDir::with_prefix_in("mixtrain-bench-", &parent).at(&parent)?;
        let rows = rows * (OTHER_ROW_BYTES + USUAL_EXPERTS) / (OTHER_ROW_BYTES + self.experts);
        let data = make_data_set(folder.path(), self.experts, rows)?;
        let mut spec = self.settings.spec(&[data.manifest()], |_, _, _| None).at(Path::new(&self.name))?;
        let cache = Cache { folder: folder.path().join("features"), limit: u64::MAX };
        let blocks = cache.add_online_logits(&data, data.open_blocks(&Vec::from_iter(0..BLOCKS))?, &spec, &Silent)?;
        fit_front(&mut spec, &blocks);
        fit_sure_rows(&mut spec, &blocks)?;
        let corpus = Corpus::new(cache.prepare(blocks, &spec, &Silent)?);
        Ok((folder, spec, corpus))
    }
}

/// Every expert sees the bit's true logit through noise. About a third of the rows are beyond the usual `sure_logit`.
fn fill_record(record: &mut [u8], random: &mut Random) {
    let logit = 10.4 * random.signed();
    let stored = (logit / SCALE) as i8;
    record[..2].copy_from_slice(&((65535.0 * sigmoid(logit)) as u16).to_le_bytes());
    record[2] = u8::from(0.5 + 0.5 * random.signed() < sigmoid(logit));
    record[3] = stored as u8;
    for columns in record[FIRST_EXPERT..].chunks_mut(8) {
        for (column, noise) in columns.iter_mut().zip(random.word().to_le_bytes()) {
            *column = (stored + noise as i8 / 8) as u8;
        }
    }
}

/// Packs about `rows` rows as `folder/data`.
fn make_data_set(folder: &Path, experts: usize, rows: usize) -> Result<DataSet> {
    let block_rows = (rows / BLOCKS).next_multiple_of(BLOCK_ROWS);
    let record_bytes = FIRST_EXPERT + experts;
    let mut records = vec![0; (8 * CONTEXT_BYTES + BLOCKS * block_rows) * record_bytes];
    records.par_chunks_mut(BLOCK_ROWS * record_bytes).enumerate().for_each(|(index, records)| {
        let mut random = Random::new(0, index as u64);
        records.chunks_mut(record_bytes).for_each(|record| fill_record(record, &mut random));
    });
    let layout = format!(
        r#"
        record_bytes = {record_bytes}
        final_p = {{ offset = 0, type = "u16" }}
        bit = {{ offset = 2, mask = 1 }}
        columns = [
          {{ name = "mixer", offset = {FIRST_EXPERT}, type = "i8", scale = {SCALE}, count = {experts} }},
          {{ name = "final", offset = 3, type = "i8", scale = {SCALE}, role = "final" }},
        ]"#
    );
    let trace_path = folder.join("trace.bin");
    let layout_path = folder.join("layout.toml");
    fs::write(&trace_path, records).at(&trace_path)?;
    fs::write(&layout_path, layout).at(&layout_path)?;
    let options = Options {
        block_bytes: Some(block_rows as u64 / 8),
        ctx_bytes: Some(CONTEXT_BYTES as u64),
        first_byte: Some(CONTEXT_BYTES as u64),
        splits: Some("t".repeat(BLOCKS)),
        skip_anchor: true,
        ..Options::default()
    };
    pack(&Trace::open(&trace_path, Some(&layout_path))?, &folder.join("data"), &options, &Silent)?;
    fs::remove_file(&trace_path).at(&trace_path)?;
    DataSet::open(&folder.join("data"))
}
