//! One input's blocks, in a folder of their own.
//!
//! ```text
//! recording/KEY/0/ ...       each block's files, with the side columns not yet in their ranges
//! recording/KEY/sides        the side columns' values
//! recording/KEY/file.json    a `RecordedFile`, written last
//! recording/cut-short/       the `file.json` of a lone input whose start is the data set
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use mixtrain_runtime::spec::Mixers;
use mixtrain_support::files::{read_json, resolved, sha256, stamp};
use mixtrain_support::progress::Progress;
use mixtrain_support::replace::{Replacement, replace_json};
use mixtrain_support::stores::RECORDING;
use mixtrain_support::{At, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::compressor::{Recorder, Total};
use crate::layout::Layout;
use crate::manifest::{MAX_BLOCKS, MAX_CORPUS_BYTES};
use crate::pack::files::Receipt;
use crate::pack::plan::{PackPlan, USUAL_BLOCK_BYTES};
use crate::pack::sides::Chunk;
use crate::pack::slicer::{Sliced, Slicer};
use crate::pack::{Options, refusal};
use crate::trace::{InOrder, StreamSoFar};

const DESCRIPTION: &str = "file.json";
const CUT_SHORT: &str = "cut-short";

#[derive(Serialize, Deserialize)]
pub struct RecordedBlock {
    /// Its stream among those of its file, and its start and end there.
    pub stream: usize,
    pub range: [u64; 2],
    pub receipt: Receipt,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RecordedFile {
    /// The input as the user named it, and its whole path.
    pub name: String,
    path: String,
    /// Its folder's name, which is a hash of all that decides its blocks.
    key: String,
    pub streams: Vec<StreamSoFar>,
    pub blocks: Vec<RecordedBlock>,
    pub side_chunks: Vec<Chunk>,
    pub bits: f64,
    /// A run that failed has none.
    pub total: Option<Total>,
}

impl RecordedFile {
    fn folder(&self, out: &Path) -> PathBuf {
        out.join(RECORDING).join(&self.key)
    }

    pub fn block_folder(&self, out: &Path, number: usize) -> PathBuf {
        self.folder(out).join(number.to_string())
    }

    pub fn sides_path(&self, out: &Path) -> PathBuf {
        self.folder(out).join("sides")
    }
}

fn whole_path(input: &Path) -> String {
    resolved(input).to_string_lossy().into()
}

/// How each input is cut.
pub struct Cutting<'a> {
    pub options: &'a Options,
    pub out: &'a Path,
    progress: &'a dyn Progress,
    /// The blocks' sizes. A stream's length is known only at its end, so one input is planned by its own length.
    pub plan: PackPlan,
    is_end_to_end: bool,
    pub online: Option<Mixers>,
    pub keys: Vec<String>,
    /// The blocks of the last input that failed.
    cut_short: Mutex<Option<RecordedFile>>,
}

impl<'a> Cutting<'a> {
    pub fn new(recorder: &Recorder, options: &'a Options, out: &'a Path, progress: &'a dyn Progress) -> Result<Self> {
        let Recorder { trace, files, command, .. } = recorder;
        let is_one_stream = recorder.sizes.len() == 1 && trace.layout.new_stream.is_none();
        let by_inputs = trace.layout.new_stream.is_none().then(|| PackPlan::new(&recorder.sizes, options, trace.kind));
        let plan = match by_inputs.transpose().at(&trace.name())? {
            Some(plan) if is_one_stream => plan,
            // Several streams are each cut end to end, which needs none of their lengths.
            _ => {
                options.check_for_several_streams()?;
                let block_bytes = options.block_bytes.or(Some(USUAL_BLOCK_BYTES));
                PackPlan::of_unknown_length(&Options { block_bytes, ..options.clone() }, trace.kind)?
            }
        };
        // The splits and `vouched` change no block.
        let layout = Layout { vouched: Default::default(), ..trace.layout.clone() };
        let places =
            (PackPlan { splits: Vec::new(), warmup_bytes: 0, ..plan.clone() }, options.one_in, &options.keep_out);
        let how =
            (command.words(), command.file_stamps(), recorder.options.no_proof, layout, places, &options.online_before);
        let how = sha256(format!("{how:?}"));
        let key = |number: usize| {
            let paths = [&files.traces[number]].into_iter().chain(files.texts.get(number));
            let stamps = paths.map(|path| Ok(whole_path(path) + &stamp(path)?)).collect::<Result<String>>()?;
            Ok(sha256(stamps + &how)[..24].to_owned())
        };
        Ok(Self {
            keys: (0..files.traces.len()).map(key).collect::<Result<_>>()?,
            is_end_to_end: !is_one_stream || options.cuts_end_to_end(recorder.sizes[0]),
            online: None,
            cut_short: Mutex::new(None),
            options,
            out,
            progress,
            plan,
        })
    }

    /// For each input, what an earlier attempt has left of it, if that is whole and still holds.
    pub fn recorded_earlier(&self, recorder: &Recorder) -> Result<Vec<Option<RecordedFile>>> {
        let folders = fs::read_dir(self.out.join(RECORDING)).into_iter().flatten().flatten();
        let earlier =
            folders.filter_map(|folder| read_json::<RecordedFile>(&folder.path().join(DESCRIPTION), "record").ok());
        let inputs: Vec<String> = recorder.files.traces.iter().map(|input| whole_path(input)).collect();
        let mut files: Vec<Option<RecordedFile>> = inputs.iter().map(|_| None).collect();
        for file in earlier {
            // The finished data set takes the place of all that is here.
            let Some(number) = inputs.iter().position(|input| *input == file.path) else {
                return Err(refusal(
                    self.out,
                    &format!("a recording of {}, which this command does not name", file.name),
                ));
            };
            if file.key == self.keys[number] && file.total.is_some() {
                files[number] = Some(file);
            }
        }
        let is_intact = |file: &RecordedFile| {
            file.blocks.iter().enumerate().all(|(at, block)| block.receipt.describes(&file.block_folder(self.out, at)))
        };
        Ok(files.into_par_iter().map(|file| file.filter(is_intact)).collect())
    }

    /// The start and end of each block that a stream is to have, if it is long enough.
    fn ranges(&self) -> Box<dyn Iterator<Item = [u64; 2]> + '_> {
        let plan = &self.plan;
        match self.is_end_to_end {
            true => Box::new(self.options.kept_blocks(plan.first_byte..MAX_CORPUS_BYTES, plan.block_bytes)),
            false => Box::new((0..plan.splits.len()).map(|at| [plan.bytes(at).start, plan.bytes(at).end])),
        }
    }

    /// Adds the blocks of all streams to `file`, up to the first fault.
    fn cut(
        &self,
        recorder: &Recorder,
        streams: &mut InOrder,
        slicer: &mut Slicer,
        file: &mut RecordedFile,
    ) -> Result<()> {
        while slicer.next_stream(&recorder.trace, streams)? {
            for [start, end] in self.ranges() {
                if !slicer.skip_to(streams, start)? {
                    break;
                }
                ensure!(
                    file.blocks.len() < MAX_BLOCKS,
                    "it passes the limit of {MAX_BLOCKS} blocks; raise `block_bytes`"
                );
                let folder = file.block_folder(self.out, file.blocks.len());
                let Sliced { block, outcome } = slicer.slice(&recorder.trace, streams, end, &folder)?;
                let stream = streams.streams.len() - 1;
                file.blocks.extend(block.map(|(receipt, range)| RecordedBlock { stream, range, receipt }));
                outcome?;
            }
            slicer.skip_to(streams, MAX_CORPUS_BYTES)?;
        }
        Ok(())
    }

    /// Runs the compressor on the input with this number.
    pub fn record(&self, recorder: &Recorder, number: usize) -> Result<RecordedFile> {
        let input = &recorder.files.traces[number];
        let name = input.display().to_string();
        let mut file =
            RecordedFile { name, path: whole_path(input), key: self.keys[number].clone(), ..RecordedFile::default() };
        let folder = file.folder(self.out);
        fs::remove_dir_all(&folder).ok();
        fs::create_dir_all(&folder).at(&folder)?;
        let mut slicer =
            Slicer::new(&recorder.trace, self.plan.ctx_bytes, self.online.clone(), &folder, self.progress)?;
        let outcome = recorder.record(number, |streams| {
            let outcome = self.cut(recorder, streams, &mut slicer, &mut file).at(input);
            file.streams.clone_from(&streams.streams);
            file.bits = streams.bits;
            outcome
        });
        if let Some(values) = slicer.side_values {
            file.side_chunks = values.save(&file.sides_path(self.out))?;
        }
        match outcome {
            Ok(((), total)) => file.total = Some(total),
            Err(error) => {
                *self.cut_short.lock().expect("no holder panics") = Some(file);
                return Err(error);
            }
        }
        // A later attempt checks the blocks' hashes, so nothing need be forced to disk.
        let mut description = Replacement::new(&folder.join(DESCRIPTION))?;
        description.write(&serde_json::to_vec(&file).at(&folder)?)?;
        description.finish_unsynced().map(|()| file)
    }

    /// The start of the input that failed, if it has more blocks than any earlier attempt left. It is noted, so that no
    /// other input's recording takes its place.
    pub fn cut_short(&self) -> Result<Option<RecordedFile>> {
        let folder = self.out.join(RECORDING).join(CUT_SHORT);
        let earlier = read_json::<RecordedFile>(&folder.join(DESCRIPTION), "record").unwrap_or_default();
        let file = self.cut_short.lock().expect("no holder panics").take();
        let Some(file) = file.filter(|file| file.blocks.len() > earlier.blocks.len()) else { return Ok(None) };
        fs::create_dir_all(&folder).at(&folder)?;
        replace_json(&folder.join(DESCRIPTION), &file).map(|()| Some(file))
    }
}
