//! Checking a whole data set against its manifest, or a whole trace against its layout.

use std::path::Path;

use mixtrain_support::progress::Progress;
use mixtrain_support::{Error, Result};
use rayon::prelude::*;

use crate::block::{Block, Reading, check_file};
use crate::compressor::{CompressorOptions, Recorder};
use crate::dataset::DataSet;
use crate::health::{Report, Sample, Severity};
use crate::manifest::{Anchors, FINAL_P};
use crate::misreading;
use crate::trace::{Trace, TraceFiles};

/// Anchors are rounded means of rounded costs.
const ANCHOR_TOLERANCE: f64 = 2e-6;

/// What `verify` found.
#[derive(Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Whether there is no fault.
    pub ok: bool,
    /// Whether twins have shown that no recorded value knows its own bit.
    pub proved: bool,
    /// The blocks of a data set. A trace has none.
    pub blocks: Option<usize>,
    /// Every fault, in the manifest's order.
    pub faults: Vec<Error>,
    /// What may be a fault, or a weak expert.
    pub warnings: Vec<Error>,
    /// The rows that each readable block's recorded cost covers.
    pub recorded_covers: Vec<Reading>,
}

impl Verdict {
    fn add(&mut self, report: Report, path: &Path) {
        for (severity, problem) in report.0 {
            let list = if severity == Severity::Doubt { &mut self.warnings } else { &mut self.faults };
            list.push(Error::file(path, problem));
        }
    }
}

/// Reads every record of some traces, and lists what looks miswritten.
pub fn verify_trace(files: &TraceFiles, progress: &dyn Progress) -> Result<Verdict> {
    let mut trace = Trace::open_unexamined(files, None)?;
    let mut verdict = Verdict { faults: Vec::from_iter(trace.total_bits(progress).err()), ..Verdict::default() };
    verdict.add(trace.examine(), &trace.name());
    Ok(Verdict { ok: verdict.faults.is_empty(), ..verdict })
}

/// Proves a compressor's trace, and then checks the whole of it on the `traces` of `inputs`, which are files to compress.
pub fn verify_compressor(inputs: &TraceFiles, options: &CompressorOptions, progress: &dyn Progress) -> Result<Verdict> {
    let mut recorder = Recorder::new(inputs, options, progress)?;
    recorder.find_slots()?;
    let mut verdict = Verdict::default();
    match recorder.prove().and_then(|()| recorder.record_all(|_, _| Ok(()))) {
        Ok((_, totals, survey)) => verdict.add(recorder.examine(&totals, survey), &recorder.trace.name()),
        Err(fault @ Error::File(_)) => verdict.faults.push(fault),
        Err(other) => return Err(other),
    }
    Ok(Verdict { ok: verdict.faults.is_empty(), proved: recorder.trace.layout.proved, ..verdict })
}

fn check_block(data: &DataSet, index: usize, progress: &dyn Progress) -> (Vec<Error>, Option<(Block, Reading)>) {
    let check = |file: (&str, u64)| {
        let fault = check_file(&data.manifest().blocks[index], &data.folder(index), file).err();
        progress.advance(file.1);
        fault
    };
    let mut faults: Vec<Error> = data.manifest().file_sizes(index).into_par_iter().filter_map(check).collect();
    // A block that cannot be mapped has just been reported.
    let Ok(block) = data.map_block(index) else { return (faults, None) };
    faults.extend(misreading::faults(&block));
    let (reading, cost) = block.reading();
    if reading == Reading::Neither {
        let problem = format!(
            "costs {cost:.6} bits per byte, but the manifest's cmix_bits_per_byte is {:.6}, with or without the warm-up; \
             check that they belong together",
            block.entry().cmix_bits_per_byte
        );
        faults.push(Error::file(&data.folder(index).join(FINAL_P), problem));
    }
    (faults, Some((block, reading)))
}

fn check_manifest(data: &DataSet) -> Vec<String> {
    let manifest = data.manifest();
    let mut problems = Vec::new();
    let costs: Vec<_> =
        manifest.blocks.iter().map(|entry| (entry.split, entry.half, entry.cmix_bits_per_byte)).collect();
    let expected = Anchors::new(manifest.anchors.cmix_full_corpus_bits_per_byte, &costs).entries();
    for ((key, recorded), (_, expected)) in manifest.anchors.entries().into_iter().zip(expected) {
        let Some((recorded, expected)) = recorded.zip(expected) else { continue };
        if (recorded - expected).abs() > ANCHOR_TOLERANCE {
            problems
                .push(format!("anchors.{key} is {recorded:.6}, but the other figures give {expected:.6}; correct it"));
        }
    }
    let mut blocks: Vec<_> = manifest.blocks.iter().enumerate().collect();
    blocks.sort_by_key(|(_, entry)| (entry.stream, entry.byte_start));
    for (at, &(index, first)) in blocks.iter().enumerate() {
        let later = blocks[at + 1..].iter().map(|block| block.1);
        let mut overlapping =
            later.take_while(|later| later.stream == first.stream && later.byte_start < manifest.bytes(index).end);
        if let Some(later) = overlapping.find(|later| later.split != first.split) {
            problems.push(format!(
                "{} block {} overlaps {} block {}, so a score on one is not held out; pack the trace again",
                later.split, later.id, first.split, first.id
            ));
        }
    }
    problems
}

/// Checks every block, and goes on past each fault.
pub fn verify(data: &DataSet, progress: &dyn Progress) -> Verdict {
    let manifest = data.manifest();
    let sizes = (0..manifest.blocks.len()).flat_map(|index| manifest.file_sizes(index));
    progress.start("verifying", sizes.map(|file| file.1).sum(), "bytes");
    let checked = (0..manifest.blocks.len()).into_par_iter().map(|index| check_block(data, index, progress));
    let (faults, mapped): (Vec<_>, Vec<_>) = checked.unzip();
    let (blocks, recorded_covers): (Vec<Block>, _) = mapped.into_iter().flatten().unzip();
    let mut verdict = Verdict { faults: faults.concat(), recorded_covers, ..Verdict::default() };
    verdict.faults.extend(check_manifest(data).into_iter().map(|problem| Error::file(data.path(), problem)));
    if !blocks.is_empty() {
        verdict.add(Report::new(&Sample::of_blocks(&blocks)), data.root());
    }
    Verdict { ok: verdict.faults.is_empty(), proved: manifest.proved, blocks: Some(manifest.blocks.len()), ..verdict }
}
