//! Packing what a compressor writes while mixtrain runs it on the user's files.
//!
//! Each file's blocks go into a folder of their own under `recording/`, where a later attempt finds them. Only when all
//! lengths are known can the blocks get their numbers and splits, and the side columns their ranges.

mod file;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use mixtrain_support::files::{holds_files, lock_folder, read_json, sha256};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::replace_json;
use mixtrain_support::stores::{MANIFEST, PACK_JOB, RECORDING};
use mixtrain_support::{At, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::file::{Cutting, RecordedFile};
use super::files::Receipt;
use super::plan::PackPlan;
use super::sides::SideValues;
use super::{
    Contents, Job, Options, Packed, REFUSED_MANIFEST, block_folder, check_output_folder, refusal, write_manifest,
};
use crate::compressor::{CompressorOptions, Recorder, Total, failure_among};
use crate::dataset::DataSet;
use crate::health::Sample;
use crate::manifest::{EXPERTS, Split, StreamEntry};
use crate::trace::{TraceFiles, stream_name};

/// What `pack.json` keeps of a finished recording, so that the same command need not record again.
#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// A hash of the command and of its files.
    key: String,
    usable_blocks: BTreeMap<Split, usize>,
}

/// The result of an earlier attempt at the job with this `key`, if that has finished and its blocks are intact.
fn finished_earlier(out: &Path, key: &str) -> Option<Packed> {
    let Job { plan, recording } = read_json(&out.join(PACK_JOB), "record").ok()?;
    let Finished { usable_blocks, .. } = recording.filter(|finished| finished.key == key)?;
    let data = DataSet::open(out).ok()?;
    let manifest = data.manifest();
    let blocks = manifest.blocks.len();
    (0..blocks).into_par_iter().try_for_each(|index| data.map_block(index)?.check_hashes()).ok()?;
    let stream_count = manifest.streams.len();
    let kind = manifest.kind();
    let proved = manifest.proved;
    Some(Packed { plan, blocks, skipped: blocks, usable_blocks, stream_count, kind, proved, warnings: Vec::new() })
}

/// The plan that the traces would get as files, if the blocks were cut so. Otherwise it is the plan by which they were.
fn final_plan(cut: PackPlan, lengths: &[u64], options: &Options, recorder: &Recorder) -> Result<PackPlan> {
    let places = |plan: &PackPlan, blocks: usize| -> Vec<_> {
        (0..blocks).map(|at| (plan.stream(at), plan.context(at), plan.bytes(at))).collect()
    };
    let as_files = PackPlan::new(lengths, options, recorder.trace.kind).ok();
    if let Some(plan) = as_files.filter(|plan| places(plan, plan.splits.len()) == places(&cut, cut.ranges.len())) {
        return Ok(plan);
    }
    cut.with_lengths(lengths, options)
}

/// Makes the data set's blocks from those of the recorded files, which stay as they are. Returns their receipts.
fn link_blocks(recorder: &mut Recorder, files: &[RecordedFile], plan: &PackPlan, out: &Path) -> Result<Vec<Receipt>> {
    let mut sides = SideValues::new(recorder.trace.columns(), out)?;
    if let Some(sides) = &mut sides {
        let mut rows = Vec::new();
        for file in files {
            sides.load(&file.sides_path(out), &file.side_chunks, rows.len())?;
            rows.extend(file.streams.iter().map(|stream| stream.rows));
        }
        recorder.trace.layout.columns = sides.fit(recorder.trace.columns(), &rows);
    }
    for name in [MANIFEST, REFUSED_MANIFEST] {
        fs::remove_file(out.join(name)).ok();
    }
    fs::remove_dir_all(out.join("blocks")).ok();
    let blocks = files.iter().flat_map(|file| {
        file.blocks.iter().enumerate().map(|(at, block)| (file.block_folder(out, at), &block.receipt))
    });
    let link = |(index, (from, receipt)): (usize, (std::path::PathBuf, &Receipt))| {
        let to = block_folder(out, index);
        fs::create_dir_all(&to).at(&to)?;
        for name in receipt.files.keys().filter(|name| sides.is_none() || *name != EXPERTS) {
            let [from, to] = [&from, &to].map(|folder| folder.join(name));
            // Some file systems have no links.
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)).at(&to)?;
        }
        let Some(sides) = &sides else { return Ok(receipt.clone()) };
        let start = (plan.stream(index), 8 * plan.bytes(index).start);
        sides.requantise(recorder.trace.columns(), start, receipt, [&from.join(EXPERTS), &to.join(EXPERTS)])
    };
    blocks.enumerate().map(link).collect()
}

/// Makes a data set of the recorded files. One that is surely miswritten gets the refused manifest, and an error.
fn assemble(recorder: &mut Recorder, cutting: &Cutting, files: &[RecordedFile], is_cut_short: bool) -> Result<Packed> {
    let Cutting { options, out, .. } = *cutting;
    let mut streams = Vec::new();
    let mut cut = PackPlan { ranges: Vec::new(), ..cutting.plan.clone() };
    for file in files {
        cut.ranges.extend(file.blocks.iter().map(|block| block.range));
        cut.streams.extend(file.blocks.iter().map(|block| streams.len() + block.stream));
        streams.extend(file.streams.iter().enumerate().map(|(number, stream)| StreamEntry {
            name: stream_name(file.name.as_ref(), (file.streams.len() > 1).then_some(number)),
            identity: stream.identity.clone(),
        }));
    }
    let lengths: Vec<u64> = streams.iter().map(|stream| stream.identity.bytes).collect();
    // What was recorded before a failure may be too little for the letters of `splits`.
    let has_too_little = is_cut_short && cut.clone().with_lengths(&lengths, options).is_err();
    let options = &Options { splits: options.splits.clone().filter(|_| !has_too_little), ..options.clone() };
    let plan = final_plan(cut, &lengths, options, recorder).at(&recorder.trace.name())?;
    replace_json(&out.join(PACK_JOB), &Job::new(&plan))?;
    let receipts = &link_blocks(recorder, files, &plan, out)?;

    let totals: Vec<Total> = files.iter().filter_map(|file| file.total.clone()).collect();
    let mut report = recorder.check_totals(&totals);
    let bits = Some(files.iter().map(|file| file.bits).sum());
    let online = cutting.online.as_ref();
    let write = |recorder: &Recorder, name: &str| {
        let contents = Contents {
            trace: &recorder.trace,
            streams: &streams,
            plan: plan.clone(),
            receipts,
            online,
            bits,
            is_cut_short,
        };
        write_manifest(contents, options, out, name)
    };
    // The blocks stay under that name until they have passed the checks.
    write(recorder, REFUSED_MANIFEST)?;
    let data = DataSet::open(&out.join(REFUSED_MANIFEST))?;
    let blocks = (0..receipts.len()).map(|index| data.map_block(index)).collect::<Result<Vec<_>>>()?;
    report.0.extend(recorder.trace.examine_sample(&Sample::of_blocks(&blocks)).0);
    let kept = |cause: &str| format!("{cause}\nThe recording is kept, in case you can vouch for it.");
    recorder.trace.warnings = report.refuse_or_warn(&recorder.trace.name()).map_err(|fault| fault.reworded(kept))?;
    let packed = write(recorder, MANIFEST)?;
    fs::remove_file(out.join(REFUSED_MANIFEST)).at(out)?;
    Ok(packed.with_warnings_logged(&recorder.trace))
}

/// Runs a compressor on the `traces` of `inputs`, which are files to compress, and cuts what it records into the folder
/// `out`. The files that an earlier attempt finished are not recorded again.
pub fn pack_recorded(
    inputs: &TraceFiles,
    compressor: &CompressorOptions,
    out: &Path,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Packed> {
    let recorder = &mut Recorder::new(inputs, compressor, progress)?;
    let mut cutting = Cutting::new(recorder, options, out, progress)?;
    let key = sha256(format!("{:?} {options:?}", cutting.keys));
    check_output_folder(out)?;
    // A new folder is made only after the proof.
    let early_lock = out.is_dir().then(|| lock_folder(out)).transpose()?;
    if let Some(packed) = finished_earlier(out, &key) {
        fs::remove_dir_all(out.join(RECORDING)).ok();
        return Ok(packed);
    }
    let has_blocks = out.join(MANIFEST).exists() || holds_files(&out.join("blocks"));
    if has_blocks && !out.join(RECORDING).is_dir() {
        return Err(refusal(
            out,
            "a data set that is damaged, or from other files, or from another compressor, layout or choice of blocks",
        ));
    }
    let mut files = cutting.recorded_earlier(recorder)?;
    let skipped = files.iter().flatten().map(|file| file.blocks.len()).sum();
    recorder.find_slots()?;
    cutting.online = options.online_mixers(recorder.trace.columns(), recorder.trace.kind)?;
    // A file's key says whether it was recorded after a proof, so one proof serves all attempts.
    match files.iter().all(Option::is_none) {
        true => recorder.prove()?,
        false => recorder.trace.layout.proved = !compressor.no_proof,
    }

    let _lock = early_lock.map_or_else(|| lock_folder(out), Ok)?;
    fs::create_dir_all(out.join(RECORDING)).at(out)?;
    let missing: Vec<usize> = (0..files.len()).filter(|&number| files[number].is_none()).collect();
    let outcomes = recorder.share_out(&missing, |number| cutting.record(recorder, number));
    let failure = failure_among(&outcomes);
    missing.iter().zip(outcomes).for_each(|(&number, outcome)| files[number] = outcome.ok());
    let mut files: Vec<RecordedFile> = files.into_iter().flatten().collect();
    let Some(failure) = failure else {
        let packed = assemble(recorder, &cutting, &files, false)?;
        let recording = Some(Finished { key, usable_blocks: packed.usable_blocks.clone() });
        replace_json(&out.join(PACK_JOB), &Job { plan: packed.plan.clone(), recording })?;
        fs::remove_dir_all(out.join(RECORDING)).at(out)?;
        return Ok(Packed { skipped, ..packed });
    };

    let finished = files.len();
    // One long file may be days of work, so its start is kept even though it must be recorded again.
    if inputs.traces.len() == 1 {
        files.extend(cutting.cut_short()?);
    }
    if files.is_empty() {
        return Err(failure);
    }
    let fate = match assemble(recorder, &cutting, &files, true) {
        Ok(packed) => format!("{} blocks are kept in {}, as a data set", packed.blocks, out.display()),
        Err(error) => format!("What was recorded is kept in {}, but is no data set: {error}", out.display()),
    };
    let all = inputs.traces.len();
    Err(failure.reworded(|cause| {
        format!("{cause}\n{fate}. {finished} of {all} files are done; the same command records the rest.")
    }))
}
