//! The runtime over blocks, a bit at a time, as a compressor would run it.

use std::time::Instant;

use mixtrain_data::Block;
use mixtrain_runtime::spec::shape::LEAD_SCALE;
use mixtrain_runtime::spec::{Binding, ReferenceKind, Spec};
use mixtrain_runtime::{Model, Predictor, Probability, ProbabilityBits};
use mixtrain_support::{At, Result};
use serde::Serialize;

use crate::coder::{Decoder, Encoder};

/// How many blocks to work on at once. Every thread gets one, while their tables take at most 512 MiB for each thread,
/// which a machine or a job that has so many cores can spare.
pub fn workers(spec: &Spec) -> usize {
    let threads = rayon::current_num_threads();
    (threads.saturating_mul(512 << 20) / spec.table_bytes()).clamp(1, threads)
}

/// A runtime on the blocks of one data set.
pub struct Replay {
    predictor: Predictor,
    binding: Binding,
    /// The last block's stream, and the offset in it at which that block ended.
    stream: usize,
    end: u64,
}

impl Replay {
    /// A runtime that has read the context of `block`, and has the stored weights. It takes the logits of the online
    /// mixers before the network from the blocks if they have those, and otherwise runs the mixers from a cold start.
    pub fn new(model: &Model, block: &Block) -> Result<Self> {
        let mut predictor = Predictor::new(model).at(block.root())?;
        if block.online_logits().is_some() {
            predictor.expect_online_columns();
        }
        let binding = block.manifest().bind(model.spec()).at(block.root())?;
        let mut replay = Self { predictor, binding, stream: 0, end: 0 };
        replay.start(block);
        Ok(replay)
    }

    fn start(&mut self, block: &Block) {
        self.stream = block.entry().stream;
        self.end = block.entry().byte_start;
        self.predictor.prime_at(block.context(), self.end);
    }

    /// Runs the first `rows` rows. `code` gets each row, its probability and, unless the row is skipped or sure,
    /// the predictor, and gives the bit. The predictor sees the columns, `final_p` and those bits alone.
    pub fn run(
        &mut self,
        block: &Block,
        rows: usize,
        mut code: impl FnMut(usize, Probability, Option<&Predictor>) -> bool,
    ) {
        for (row, final_p) in block.probabilities(0..rows).enumerate() {
            if block.is_skipped(row) {
                self.skip(code(row, final_p, None));
            } else {
                let p = self.predictor.predict_quantised(block.model_row(row, &mut self.binding), final_p);
                let bit = code(row, p, Some(&self.predictor).filter(|predictor| !predictor.is_sure()));
                self.predictor.update(bit).expect("the row has been predicted");
            }
        }
    }

    fn skip(&mut self, bit: bool) {
        self.predictor.skip(bit).expect("every prediction has had its update");
    }

    /// A block's probabilities. The state carries over from an earlier block of the same stream, after reading as much
    /// of the text between the two blocks as this block's context holds.
    pub fn probabilities(&mut self, block: &Block) -> Vec<Probability> {
        if block.entry().stream != self.stream {
            self.start(block);
        }
        let start = block.entry().byte_start;
        let context = block.context();
        let unread = start.checked_sub(self.end).map_or(context.len(), |gap| gap.min(context.len() as u64) as usize);
        self.predictor.jump(start.saturating_sub(unread as u64));
        for byte in &context[context.len() - unread..] {
            (0..8).rev().for_each(|place| self.skip(byte >> place & 1 == 1));
        }
        self.predictor.jump(start);
        let mut probabilities = Vec::with_capacity(block.rows());
        self.run(block, block.rows(), |row, p, _| {
            probabilities.push(p);
            block.labels()[row] == 1
        });
        self.end = start + block.rows() as u64 / 8;
        probabilities
    }
}

/// A block's probabilities from a fresh runtime.
pub fn probabilities(model: &Model, block: &Block) -> Result<Vec<Probability>> {
    Ok(Replay::new(model, block)?.probabilities(block))
}

/// The weight that the last prediction gave each gated column's logit. What a wide model gives it through its front
/// and the reference is left out.
pub fn column_weights(predictor: &Predictor, spec: &Spec) -> impl Iterator<Item = f32> {
    let gates = &predictor.gates()[..predictor.history().quantised().len()];
    // What the gates leave goes to the reference, which may be the mean of these columns, or the last of them.
    let left = 1.0 - LEAD_SCALE * gates.iter().sum::<f32>();
    let share = move |at: usize| match spec.reference() {
        ReferenceKind::Mean => left / gates.len() as f32,
        ReferenceKind::Online if at == gates.len() - 1 => left,
        _ => 0.0,
    };
    gates.iter().enumerate().map(move |(at, gate)| LEAD_SCALE * gate + share(at))
}

/// Each gated column's name, and its mean weight on the network's rows among the first `rows` of a block.
pub fn mean_weights(model: &Model, block: &Block, rows: usize) -> Result<Vec<(String, f64)>> {
    let spec = model.spec();
    let gated = spec.gated();
    let mut sums = vec![0.0; gated.len()];
    let mut network_rows = 0;
    Replay::new(model, block)?.run(block, rows.min(block.rows()), |row, _, predictor| {
        if let Some(predictor) = predictor {
            sums.iter_mut().zip(column_weights(predictor, spec)).for_each(|(sum, weight)| *sum += f64::from(weight));
            network_rows += 1;
        }
        block.labels()[row] == 1
    });
    let names = gated.into_iter().map(|at| spec.columns[at].name.clone());
    Ok(names.zip(sums.into_iter().map(|sum| sum / f64::from(network_rows.max(1)))).collect())
}

/// One block, coded and decoded.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RoundTrip {
    /// The block.
    pub id: String,
    /// Its rows.
    pub rows: usize,
    /// Its size under the model. The compressor's probabilities code the skipped rows.
    pub coded_bytes: usize,
    /// For a model that learns, the size when it does not.
    pub frozen_coded_bytes: Option<usize>,
    /// Its size under the recorded probabilities.
    pub cmix_coded_bytes: usize,
    /// The first row that came back wrong.
    pub first_mismatch: Option<usize>,
    /// The time of predict and update, with a bit's share of a reset.
    pub ns_per_bit: f64,
}

/// The precision of a coder that takes both the model's probabilities and, on skipped rows, the compressor's.
fn coder_bits(model: &Model, block: &Block) -> ProbabilityBits {
    model.probability_bits().max(block.manifest().probability_bits)
}

/// Decodes `coded` with a fresh runtime, and returns the first row that is not the block's.
pub fn first_mismatch(model: &Model, block: &Block, coded: &[u8]) -> Result<Option<usize>> {
    let mut decoder = Decoder::new(coded, coder_bits(model, block));
    let mut bits = Vec::with_capacity(block.rows());
    Replay::new(model, block)?.run(block, block.rows(), |_, p, _| {
        let bit = decoder.decode(p);
        bits.push(u8::from(bit));
        bit
    });
    Ok(bits.iter().zip(block.labels()).position(|(decoded, label)| decoded != label))
}

/// A block's bits, coded under `probabilities`.
pub fn encode(block: &Block, probabilities: &[Probability], bits: ProbabilityBits) -> Vec<u8> {
    let mut encoder = Encoder::new(bits);
    probabilities.iter().zip(block.labels()).for_each(|(&p, &label)| encoder.encode(p, label == 1));
    encoder.finish()
}

/// Codes a block and decodes it again.
pub fn round_trip(model: &Model, block: &Block) -> Result<RoundTrip> {
    // The timed run has no logits given to it, since a compressor must compute those too.
    let alone = &block.clone().with_online_logits(None);
    let mut replay = Replay::new(model, alone)?;
    let start = Instant::now();
    let timed = replay.probabilities(alone);
    let seconds = start.elapsed().as_secs_f64();
    // The resets that fall within the block have been timed. The rows' share of any further one is added.
    let period = 8 * model.spec().reset_bytes;
    let untimed_resets = block.rows() as f64 / period as f64 - ((block.rows() - 1) / period) as f64;
    let start = Instant::now();
    replay.predictor.reset_history(block.context());
    let ns_per_bit = 1e9 * (seconds + untimed_resets * start.elapsed().as_secs_f64()) / block.rows() as f64;
    drop(replay);
    let own = if block.online_logits().is_some() { probabilities(model, block)? } else { timed };
    let bits = coder_bits(model, block);
    let coded = encode(block, &own, bits);
    let frozen = model.frozen().map(|frozen| probabilities(&frozen, block)).transpose()?;
    let recorded: Vec<Probability> = block.probabilities(0..block.rows()).collect();
    Ok(RoundTrip {
        id: block.id().into(),
        rows: block.rows(),
        coded_bytes: coded.len(),
        frozen_coded_bytes: frozen.map(|frozen| encode(block, &frozen, bits).len()),
        cmix_coded_bytes: encode(block, &recorded, block.manifest().probability_bits).len(),
        first_mismatch: first_mismatch(model, block, &coded)?,
        ns_per_bit,
    })
}
