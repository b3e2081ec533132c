//! The runtime over recordings, a bit at a time, as a compressor would run it.

use std::time::Instant;

use mixtrain_data::cost::row_bits;
use mixtrain_data::progress::Progress;
use mixtrain_data::trace::Trace;
use mixtrain_data::{At, Block, Result};
use mixtrain_runtime::coder::{Decoder, Encoder};
use mixtrain_runtime::isa::Isa;
use mixtrain_runtime::layout::LEAD_SCALE;
use mixtrain_runtime::spec::{Mode, Spec};
use mixtrain_runtime::{Model, Predictor};
use serde::Serialize;

use crate::summary::saved_percent;

/// How many blocks to work on at once: a thread to each, while their tables fit in 1 GiB.
pub fn workers(spec: &Spec) -> usize {
    ((1 << 30) / (64 * spec.features.slots())).clamp(1, rayon::current_num_threads())
}

/// Runs the first `rows` rows of a block. `code` gets each row and its probability, and gives the bit.
/// The predictor sees the experts, `final_p` and those bits, and nothing else of the block.
fn run(predictor: &mut Predictor, block: &Block, rows: usize, mut code: impl FnMut(usize, u16, &Predictor) -> bool) {
    let mut logits = vec![0.0; block.columns().slots.len()];
    for (row, &final_p) in block.final_p()[..rows].iter().enumerate() {
        logits.iter_mut().zip(block.logits(row)).for_each(|(own, logit)| *own = logit);
        let p = predictor.predict(&logits, final_p);
        let bit = code(row, p, predictor);
        predictor.update(bit);
    }
}

fn primed(model: &Model, block: &Block) -> Predictor {
    let mut predictor = Predictor::new(model);
    predictor.prime(block.context());
    predictor
}

fn collect(predictor: &mut Predictor, block: &Block) -> Vec<u16> {
    let mut probabilities = Vec::with_capacity(block.rows());
    run(predictor, block, block.rows(), |row, p, _| {
        probabilities.push(p);
        block.labels()[row] == 1
    });
    probabilities
}

/// A block's probabilities from a fresh runtime.
pub fn probabilities(model: &Model, block: &Block) -> Vec<u16> {
    collect(&mut primed(model, block), block)
}

/// One runtime that goes from block to block without a reset.
pub struct Chain(Predictor);

impl Chain {
    /// Starts after the context of the `first` block.
    pub fn new(model: &Model, first: &Block) -> Self {
        let mut predictor = Predictor::with(model, Isa::best(), Spec::MAX_PERIOD);
        predictor.prime(first.context());
        Self(predictor)
    }

    /// The next block's probabilities.
    pub fn probabilities(&mut self, block: &Block) -> Vec<u16> {
        collect(&mut self.0, block)
    }
}

/// What the start of a block shows of a model's speed and habits.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The time of predict and update, with a bit's share of a reset.
    pub ns_per_bit: f64,
    /// For each column that the model reads, its slot and its mean share of the model's logit.
    pub weights: Vec<(u8, f64)>,
}

/// Runs at most `rows` rows of a block.
pub fn sample(model: &Model, block: &Block, rows: usize) -> Sample {
    let (spec, rows) = (model.spec(), rows.min(block.rows()));
    let (columns, mut predictor) = (spec.columns.read_in(spec.mode), Predictor::new(model));
    predictor.prime(&block.context()[block.context().len().saturating_sub(rows / 8)..]);
    let (mut sums, start) = (vec![0.0; columns.len()], Instant::now());
    run(&mut predictor, block, rows, |row, _, predictor| {
        sums.iter_mut().zip(predictor.gates()).for_each(|(sum, &gate)| *sum += f64::from(LEAD_SCALE * gate));
        block.labels()[row] == 1
    });
    let (per_row, start) = (start.elapsed().as_secs_f64() / rows as f64, Instant::now());
    predictor.prime(block.context());
    let ns_per_bit = 1e9 * (per_row + start.elapsed().as_secs_f64() / (8 * spec.reset_bytes) as f64);
    // What the gates leave goes to the reference, which in replace mode is the experts' mean.
    let left = 1.0 - sums.iter().sum::<f64>() / rows as f64;
    let share = if spec.mode == Mode::Replace { left / columns.len() as f64 } else { 0.0 };
    let weights =
        columns.iter().zip(sums).map(|(&column, sum)| (spec.columns.slots[column], sum / rows as f64 + share));
    Sample { ns_per_bit, weights: weights.collect() }
}

/// One block, coded and decoded.
#[derive(Clone, Debug, Serialize)]
pub struct RoundTrip {
    /// The block.
    pub id: String,
    /// Its rows.
    pub rows: usize,
    /// Its size under the model.
    pub coded_bytes: usize,
    /// Its size under the recorded probabilities.
    pub cmix_coded_bytes: usize,
    /// The first row that came back wrong.
    pub first_mismatch: Option<usize>,
    /// The time of predict and update.
    pub ns_per_bit: f64,
}

/// Decodes `coded` with a fresh runtime, and returns the first row that is not the block's.
pub fn first_mismatch(model: &Model, block: &Block, coded: &[u8]) -> Option<usize> {
    let (mut decoder, mut bits) = (Decoder::new(coded), Vec::with_capacity(block.rows()));
    run(&mut primed(model, block), block, block.rows(), |_, p, _| {
        let bit = decoder.decode(p);
        bits.push(u8::from(bit));
        bit
    });
    bits.iter().zip(block.labels()).position(|(decoded, label)| decoded != label)
}

/// A block's bits, coded under `probabilities`.
pub fn encode(block: &Block, probabilities: &[u16]) -> Vec<u8> {
    let mut encoder = Encoder::default();
    probabilities.iter().zip(block.labels()).for_each(|(&p, &label)| encoder.encode(p, label == 1));
    encoder.finish()
}

/// Codes a block and decodes it again.
pub fn round_trip(model: &Model, block: &Block) -> RoundTrip {
    let mut predictor = primed(model, block);
    let start = Instant::now();
    let probabilities = collect(&mut predictor, block);
    let ns_per_bit = start.elapsed().as_secs_f64() * 1e9 / block.rows() as f64;
    drop(predictor);
    let coded = encode(block, &probabilities);
    RoundTrip {
        id: block.id().into(),
        rows: block.rows(),
        coded_bytes: coded.len(),
        cmix_coded_bytes: encode(block, block.final_p()).len(),
        first_mismatch: first_mismatch(model, block, &coded),
        ns_per_bit,
    }
}

/// The score of a stretch of a stream.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Stretch {
    /// Its offset.
    pub byte_start: u64,
    /// Its rows.
    pub rows: u64,
    /// The model's cost.
    pub bpb: f64,
    /// The baseline's.
    pub cmix_bpb: f64,
    /// The percent saved.
    pub saved_percent: f64,
}

impl Stretch {
    fn new(byte_start: u64, bytes: u64, bits: [f64; 2]) -> Self {
        let [bpb, cmix_bpb] = bits.map(|bits| bits / bytes as f64);
        Self { byte_start, rows: 8 * bytes, bpb, cmix_bpb, saved_percent: saved_percent(bpb, cmix_bpb) }
    }
}

/// Streams a trace through one runtime. Returns the score of all but the first `warmup_bytes`, and
/// of at most twenty stretches of that.
pub fn stream(
    model: &Model,
    trace: &Trace,
    reset_bytes: usize,
    warmup_bytes: u64,
    progress: &dyn Progress,
) -> Result<(Stretch, Vec<Stretch>)> {
    let columns = trace.columns();
    model.spec().accepts(&columns).at(trace.path())?;
    if warmup_bytes >= trace.bytes {
        return Err(format!("--warmup-bytes leaves none of its {} bytes to score; lower it", trace.bytes))
            .at(trace.path());
    }
    let (mut predictor, mut logits) =
        (Predictor::with(model, Isa::best(), reset_bytes), vec![0.0; columns.slots.len()]);
    let mut cost = |bytes: std::ops::Range<u64>| -> Result<[f64; 2]> {
        let mut bits = [0.0; 2];
        trace.stream(bytes, |records| {
            for record in records {
                logits
                    .iter_mut()
                    .zip(&columns.slots)
                    .for_each(|(logit, &slot)| *logit = record.slots[usize::from(slot)].to_f32());
                let p = predictor.predict(&logits, record.final_p);
                predictor.update(record.label() == 1);
                bits = [bits[0] + row_bits(p, record.label()), bits[1] + record.bits()];
            }
            progress.advance(records.len() as u64);
            Ok(())
        })?;
        Ok(bits)
    };
    progress.start("streaming", 8 * trace.bytes, "rows");
    cost(0..warmup_bytes)?;
    let (length, mut total, mut stretches) =
        ((trace.bytes - warmup_bytes).div_ceil(20).max(1024), [0.0; 2], Vec::new());
    for start in (warmup_bytes..trace.bytes).step_by(length as usize) {
        let end = trace.bytes.min(start + length);
        let bits = cost(start..end)?;
        total = [total[0] + bits[0], total[1] + bits[1]];
        stretches.push(Stretch::new(start, end - start, bits));
    }
    Ok((Stretch::new(warmup_bytes, trace.bytes - warmup_bytes, total), stretches))
}
