//! Giving blocks the logits of a model's online mixers before its network.
//!
//! The mixers run along each stream from its first block, and are carried from block to block. They read the blocks
//! that are asked for, and every other block that is on disk and is no test block. So a test block changes nothing
//! that training reads, and a `val` block gets the same logits in training and in a later score.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use mixtrain_data::{Block, DataSet, OnlineLogits, Split};
use mixtrain_runtime::online::Before;
use mixtrain_runtime::spec::{Mixers, Spec};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::files::sha256;
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Content, Error, Result};
use rayon::prelude::*;

use super::{CHECKSUM_BYTES, Cache, NewFile, PASS_VERSION, reuse};

/// The logits of so many rows are written at once.
const CHUNK_ROWS: usize = 1 << 14;

/// A block that the mixers read, and the cache's file for its logits.
struct Link {
    block: Block,
    /// Changes with the mixers, with this block, and with every earlier one in the chain.
    identity: String,
    path: PathBuf,
    size: u64,
    content: Option<Content>,
}

/// The indices of the blocks that the mixers read in each stream, in its order, up to the last that is wanted.
fn chains(data: &DataSet, wanted: &BTreeSet<usize>) -> Vec<Vec<usize>> {
    let entries = &data.manifest().blocks;
    let is_passed = |index: &usize| wanted.contains(index) || data.split(*index) != Split::Test;
    let mut indices: Vec<usize> = (0..entries.len()).filter(is_passed).collect();
    indices.sort_by_key(|&index| (entries[index].stream, entries[index].byte_start));
    let streams = indices.chunk_by(|&a, &b| entries[a].stream == entries[b].stream);
    streams
        .filter_map(|chain| Some(chain[..=chain.iter().rposition(|index| wanted.contains(index))?].to_vec()))
        .collect()
}

/// Runs the mixers along a chain, and writes the files that it lacks.
fn run(chain: &mut [Link], spec: &Spec, settings: &Mixers, progress: &dyn Progress) -> Result<()> {
    let mut mixers = Before::new(settings, &spec.columns);
    let mut end = 0;
    for Link { block, path, size, content, .. } in chain {
        block.check_hashes()?;
        let mut binding = block.manifest().bind(spec).at(block.folder())?;
        let bytes = block.manifest().bytes(block.index());
        if std::mem::replace(&mut end, bytes.end) != bytes.start {
            mixers.jump(block.context());
        }
        let mut file = content.is_none().then(|| NewFile::create(path)).transpose()?;
        for first in (0..block.rows()).step_by(CHUNK_ROWS) {
            if progress.interrupted() {
                return Err(Error::interruption(block.folder(), "running the online mixers"));
            }
            let rows = first..block.rows().min(first + CHUNK_ROWS);
            let mut logits = vec![0; rows.len() * settings.outputs()];
            Isa::best().run(
                #[inline(always)]
                || {
                    for (row, logits) in rows.clone().zip(logits.chunks_exact_mut(settings.outputs())) {
                        if block.is_skipped(row) {
                            mixers.skip(block.labels()[row] == 1);
                        } else {
                            logits.copy_from_slice(mixers.predict(block.model_row(row, &mut binding)));
                            mixers.update(block.labels()[row] == 1);
                        }
                    }
                },
            );
            file.iter_mut().try_for_each(|file| file.write(bytemuck::cast_slice(&logits)))?;
            progress.advance(rows.len() as u64);
        }
        if let Some(file) = file {
            *content = file.finish(*size)?;
        }
    }
    Ok(())
}

/// Warns if the mixers see less than half of the streams up to their last blocks.
fn warn_of_gaps(data: &DataSet, chains: &[Vec<Link>]) {
    let bytes = |link: &Link| data.manifest().bytes(link.block.index());
    let seen: u64 = chains.iter().flatten().map(bytes).map(|bytes| bytes.end - bytes.start).sum();
    let all: u64 = chains.iter().filter_map(|chain| chain.last()).map(|last| bytes(last).end).sum();
    if 2 * seen < all {
        tracing::warn!(
            "{}: the online mixers see only {}% of the stream, so they are younger than they will be in the coder; \
             pack the trace again with `online` set to this config or model",
            data.root().display(),
            100 * seen / all
        );
    }
}

impl Cache {
    /// Gives some blocks of `data` the logits of a model's online mixers before its network, if it has any. They are
    /// those that `pack` stored if it ran the same mixers.
    pub fn add_online_logits(
        &self,
        data: &DataSet,
        blocks: Vec<Block>,
        spec: &Spec,
        progress: &dyn Progress,
    ) -> Result<Vec<Block>> {
        let Some(settings) = &spec.online.before else { return Ok(blocks) };
        if data.manifest().has_online_logits_of(spec) {
            let add = |block: Block| block.packed_online_logits().map(|logits| block.with_online_logits(logits));
            return blocks.into_iter().map(add).collect();
        }
        self.check_outside(data.root())?;
        let link_up = |indices: Vec<usize>| -> Result<Vec<Link>> {
            let mut identity = serde_json::json!([PASS_VERSION, settings, spec.columns]).to_string();
            // A data set may lack blocks that no command has asked for.
            let present = indices.into_iter().filter_map(|index| data.map_block(index).ok());
            let link = |block: Block| {
                let start = block.entry().byte_start;
                identity = sha256(serde_json::json!([identity, start, block.digest(), block.stamps()?]).to_string());
                let path = self.file(&identity);
                let size = (block.rows() * settings.outputs() + CHECKSUM_BYTES) as u64;
                Ok(Link { block, identity: identity.clone(), content: reuse(&path, size), path, size })
            };
            present.map(link).collect()
        };
        let wanted = blocks.iter().map(Block::index).collect();
        let mut chains: Vec<Vec<Link>> = chains(data, &wanted).into_par_iter().map(link_up).collect::<Result<_>>()?;
        let is_missing = |link: &Link| link.content.is_none();
        if chains.iter().flatten().any(is_missing) {
            warn_of_gaps(data, &chains);
            let links = || chains.iter().flatten();
            let paths: Vec<PathBuf> = links().map(|link| link.path.clone()).collect();
            let missing = links().filter(|link| is_missing(link)).map(|link| link.size).sum();
            self.make_room(&paths, links().map(|link| link.size).sum(), missing)?;
            let unfinished: Vec<_> = chains.iter_mut().filter(|chain| chain.iter().any(is_missing)).collect();
            let rows = unfinished.iter().flat_map(|chain| chain.iter()).map(|link| link.block.rows() as u64).sum();
            progress.start("running the online mixers", rows, "rows");
            unfinished.into_par_iter().try_for_each(|chain| run(chain, spec, settings, progress))?;
        }
        let mut links: BTreeMap<usize, Link> =
            chains.into_iter().flatten().map(|link| (link.block.index(), link)).collect();
        let add = |block: Block| {
            let link = links.remove(&block.index()).and_then(|link| Some((link.identity, link.content?)));
            let (identity, content) =
                link.ok_or_else(|| Error::file(block.folder(), "has changed while it was read"))?;
            Ok(block.with_online_logits(Some(OnlineLogits { identity, content, width: settings.outputs() })))
        };
        blocks.into_iter().map(add).collect()
    }
}
