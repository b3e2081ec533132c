//! Checking a whole data set against its manifest.

use rayon::prelude::*;

use crate::block::{Block, Reading, check_size};
use crate::dataset::DataSet;
use crate::error::{Error, Result};
use crate::files::{map, sha256};
use crate::manifest::{Entry, FINAL_P, Half, Split};
use crate::progress::Progress;

/// Anchors are rounded means of rounded costs.
const ANCHOR_TOLERANCE: f64 = 2e-6;

/// What `verify` found.
#[derive(Debug)]
pub struct Verdict {
    /// Every fault, in the manifest's order.
    pub faults: Vec<Error>,
    /// The rows that each readable block's recorded cost covers.
    pub readings: Vec<Reading>,
}

/// The key and value of each anchor that is a mean over blocks; an empty group has no value.
pub fn mean_anchors(costs: &[(Split, Half, f64)]) -> Vec<(String, Option<f64>)> {
    let mean = |name: String, split: Option<Split>, half: Option<Half>| {
        let group = costs
            .iter()
            .filter(|block| split.is_none_or(|own| own == block.0) && half.is_none_or(|own| own == block.1));
        let (sum, count) = group.fold((0.0, 0.0), |(sum, count), block| (sum + block.2, count + 1.0));
        (format!("{name}_mean_bits_per_byte"), (count > 0.0).then(|| sum / count))
    };
    let mut anchors = vec![mean("blocks".into(), None, None)];
    anchors.extend(Split::ALL.map(|split| mean(split.to_string(), Some(split), None)));
    anchors.extend(Half::ALL.map(|half| mean(half.to_string(), None, Some(half))));
    anchors
}

/// Checks one file of a block against its recorded size and hash.
pub fn check_file(data: &DataSet, index: usize, (name, size): (&str, u64)) -> Result<()> {
    let (path, recorded) = (data.folder(index).join(name), &data.manifest().blocks[index].files[name]);
    check_size(&path, size)?;
    if recorded.bytes != size {
        return Err(Error::new(
            &path,
            format!("has {size} bytes, but the manifest lists {}; correct the manifest", recorded.bytes),
        ));
    }
    if !sha256(map(&path)?).eq_ignore_ascii_case(&recorded.sha256) {
        return Err(Error::new(&path, "its SHA-256 differs from the manifest's; download or pack the block again"));
    }
    Ok(())
}

fn check_block(data: &DataSet, index: usize, progress: &dyn Progress) -> (Vec<Error>, Option<Reading>) {
    let check = |file: (&str, u64)| {
        let fault = check_file(data, index, file).err();
        progress.advance(file.1);
        fault
    };
    let mut faults: Vec<Error> = data.manifest().file_sizes().into_par_iter().filter_map(check).collect();
    // A block that cannot be mapped has just been reported.
    let Ok(block) = Block::map(data, index) else { return (faults, None) };
    faults.extend(block.faults());
    let (reading, cost) = block.reading();
    if reading == Reading::Neither {
        let problem = format!(
            "costs {cost:.6} bits per byte, but the manifest's cmix_bits_per_byte is {:.6}, with or without the warm-up; \
             check that they belong together",
            block.entry().cmix_bits_per_byte
        );
        faults.push(Error::new(&data.folder(index).join(FINAL_P), problem));
    }
    (faults, Some(reading))
}

fn check_manifest(data: &DataSet) -> Vec<String> {
    let manifest = data.manifest();
    let mut problems = Vec::new();
    let costs: Vec<_> =
        manifest.blocks.iter().map(|entry| (entry.split, entry.half, entry.cmix_bits_per_byte)).collect();
    let per_bit = manifest.anchor("cmix_full_corpus_bits_per_byte").map(|bpb| bpb / 8.0);
    for (key, expected) in mean_anchors(&costs).into_iter().chain([("cmix_full_corpus_bits_per_bit".into(), per_bit)]) {
        if let (Some(recorded), Some(expected)) = (manifest.anchor(&key), expected)
            && (recorded - expected).abs() > ANCHOR_TOLERANCE
        {
            problems
                .push(format!("anchors.{key} is {recorded:.6}, but the other figures give {expected:.6}; correct it"));
        }
    }
    let mut blocks: Vec<&Entry> = manifest.blocks.iter().collect();
    blocks.sort_by_key(|entry| entry.byte_start);
    for (at, first) in blocks.iter().enumerate() {
        let end = first.byte_start + manifest.block_bytes as u64;
        let mut overlapping = blocks[at + 1..].iter().take_while(|later| later.byte_start < end);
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
    let block_size: u64 = manifest.file_sizes().iter().map(|file| file.1).sum();
    progress.start("verifying", block_size * manifest.blocks.len() as u64, "bytes");
    let blocks: Vec<_> =
        (0..manifest.blocks.len()).into_par_iter().map(|index| check_block(data, index, progress)).collect();
    let mut verdict = Verdict { faults: Vec::new(), readings: Vec::new() };
    for (faults, reading) in blocks {
        verdict.faults.extend(faults);
        verdict.readings.extend(reading);
    }
    verdict.faults.extend(check_manifest(data).into_iter().map(|problem| Error::new(data.path(), problem)));
    verdict
}
