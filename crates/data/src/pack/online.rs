//! Running a model's online mixers over every row of a trace, and storing their logits with the blocks that are kept.
//! Those mixers are then as old in training as they will be in the coder, however sparse the blocks are.

use std::path::Path;

use mixtrain_runtime::online::Before;
use mixtrain_runtime::spec::{Columns, Mixers, Quantiser};
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::Result;
use mixtrain_support::progress::Progress;
use rayon::prelude::*;

use super::block_folder;
use super::files::{Output, Receipt};
use super::plan::PackPlan;
use crate::manifest::{FileEntry, ONLINE};
use crate::trace::{Trace, TraceRows};

/// The mixers along one stream.
pub struct OnlinePass {
    mixers: Before,
    quantiser: Quantiser,
    stored: Vec<i8>,
    width: usize,
    /// The file of the block that the next rows belong to, if any.
    file: Option<Output>,
}

impl OnlinePass {
    pub fn new(settings: &Mixers, columns: &Columns) -> Self {
        Self {
            mixers: Before::new(settings, columns),
            quantiser: Quantiser::new(columns),
            stored: vec![0; columns.row_bytes()],
            width: settings.outputs(),
            file: None,
        }
    }

    /// The next rows belong to the block in `folder`.
    pub fn start_block(&mut self, folder: &Path) -> Result<()> {
        Output::new(Some(&folder.join(ONLINE))).map(|file| self.file = Some(file))
    }

    /// Runs the mixers over the stream's next rows. A skipped row's logits are zeros.
    pub fn take(&mut self, rows: &TraceRows) -> Result<()> {
        let mut logits = vec![0; rows.labels.len() * self.width];
        Isa::best().run(
            #[inline(always)]
            || {
                for (row, logits) in logits.chunks_exact_mut(self.width).enumerate() {
                    if rows.skipped[row] == 0 {
                        self.quantiser.store(rows.values_of(row), &mut self.stored);
                        logits.copy_from_slice(self.mixers.predict(&self.stored));
                        self.mixers.update(rows.labels[row] == 1);
                    } else {
                        self.mixers.skip(rows.labels[row] == 1);
                    }
                }
            },
        );
        self.file.as_mut().map_or(Ok(()), |file| file.write(bytemuck::cast_slice(&logits)))
    }

    /// Puts the block's file in place, and gives its name and its entry for the manifest.
    pub fn finish_block(&mut self) -> Result<(String, FileEntry)> {
        Ok((ONLINE.into(), self.file.take().expect("a block has been started").finish()?))
    }
}

/// Adds the mixers' logits to the blocks of a trace file, which are in `out`.
pub fn add_to_blocks(
    trace: &Trace,
    mixers: &Mixers,
    plan: &PackPlan,
    receipts: &mut [Receipt],
    out: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    let mut blocks: Vec<(usize, &mut Receipt)> = receipts.iter_mut().enumerate().collect();
    let streams: Vec<_> = blocks.chunk_by_mut(|a, b| plan.stream(a.0) == plan.stream(b.0)).collect();
    let bytes = streams.iter().map(|blocks| plan.bytes(blocks[blocks.len() - 1].0).end);
    progress.start("running the online mixers", bytes.sum(), "bytes");
    streams.into_par_iter().try_for_each(|blocks| {
        let stream = &trace.streams[plan.stream(blocks[0].0)];
        let mut pass = OnlinePass::new(mixers, trace.columns());
        let mut reached = 0;
        let mut run_to = |pass: &mut OnlinePass, byte: u64| {
            stream.read(&trace.layout, 8 * std::mem::replace(&mut reached, byte)..8 * byte, true, |rows| {
                progress.advance(rows.labels.len().div_ceil(8) as u64);
                pass.take(rows)
            })
        };
        for (index, receipt) in blocks {
            run_to(&mut pass, plan.bytes(*index).start)?;
            pass.start_block(&block_folder(out, *index))?;
            run_to(&mut pass, plan.bytes(*index).end)?;
            receipt.files.extend([pass.finish_block()?]);
        }
        Ok(())
    })
}
