//! One runtime along a whole trace, in constant memory.

use std::ops::Range;

use mixtrain_data::cost::{Cost, row_bits};
use mixtrain_data::manifest::Half;
use mixtrain_data::trace::{Rows, Trace};
use mixtrain_runtime::spec::Binding;
use mixtrain_runtime::{Model, Predictor};
use mixtrain_support::progress::Progress;
use mixtrain_support::{At, Result};

use crate::breakdown::Breakdown;
use crate::coder::Encoder;
use crate::summary::BlockScore;

const STRETCHES: u64 = 20;

/// A model's score along a trace.
#[derive(Debug, Default)]
pub struct Streamed {
    /// At most twenty stretches, which cover all but the warm-up.
    pub stretches: Vec<BlockScore>,
    /// Where their saving comes from.
    pub breakdown: Breakdown,
    /// What a coder like cmix's makes of the whole trace under the model, and under `final_p`.
    pub coded_bytes: [u64; 2],
}

struct Walk<'a> {
    trace: &'a Trace,
    predictor: Predictor,
    binding: Binding,
    values: Vec<f32>,
    coders: [Encoder; 2],
    found: Streamed,
}

impl Walk<'_> {
    fn predict(&mut self, rows: &Rows) -> Result<Vec<u16>> {
        let (recorded, mut probabilities) =
            (rows.values.chunks_exact(self.trace.columns().len()), rows.final_p.clone());
        for (row, (recorded, p)) in recorded.zip(&mut probabilities).enumerate() {
            let bit = rows.labels[row] == 1;
            if rows.skipped[row] == 0 {
                self.binding.values(recorded, &mut self.values);
                *p = self.predictor.predict(&self.values, *p);
                self.predictor.update(bit);
            } else {
                self.predictor.skip(bit).at(self.trace.path())?;
            }
            self.coders[0].encode(*p, bit);
            self.coders[1].encode(rows.final_p[row], bit);
        }
        self.found.coded_bytes.iter_mut().zip(&mut self.coders).for_each(|(bytes, coder)| *bytes += coder.discard());
        Ok(probabilities)
    }

    /// The cost of the coded rows under the model and the baseline, and of all rows under the baseline.
    fn cost(&mut self, bytes: Range<u64>, progress: &dyn Progress) -> Result<[Cost; 3]> {
        let (mut costs, trace) = ([Cost::default(); 3], self.trace);
        trace.stream(bytes, true, |rows| {
            let own = self.predict(rows)?;
            let coded = (0..own.len()).filter(|&row| rows.skipped[row] == 0);
            for (cost, probabilities) in costs.iter_mut().zip([&own, &rows.final_p]) {
                cost.bits += coded.clone().map(|row| row_bits(probabilities[row], rows.labels[row])).sum::<f64>();
                cost.rows += coded.clone().count();
            }
            costs[2] = Cost { bits: costs[2].bits + rows.bits(), rows: costs[2].rows + own.len() };
            self.found.breakdown.add(coded.map(|row| (row, own[row], rows.final_p[row], rows.labels[row])));
            progress.advance(own.len() as u64);
            Ok(())
        })?;
        Ok(costs)
    }
}

/// Streams a trace through one runtime, and scores all but the first `warmup_bytes`.
pub fn stream(model: &Model, trace: &Trace, warmup_bytes: u64, progress: &dyn Progress) -> Result<Streamed> {
    let binding = Binding::new(model.spec(), trace.columns()).at(trace.path())?;
    if warmup_bytes >= trace.bytes {
        let problem = format!("--warmup-bytes leaves none of its {} bytes to score; lower it", trace.bytes);
        return Err(problem).at(trace.path());
    }
    let (predictor, values) = (Predictor::try_new(model).at(trace.path())?, vec![0.0; model.spec().columns.len()]);
    let mut walk = Walk { trace, predictor, binding, values, coders: Default::default(), found: Streamed::default() };
    walk.cost(0..warmup_bytes, progress)?;
    walk.found.breakdown = Breakdown::default();
    let (length, identity) = ((trace.bytes - warmup_bytes).div_ceil(STRETCHES).max(1024), trace.identity());
    for start in (warmup_bytes..trace.bytes).step_by(length as usize) {
        let (bytes, half) = (start..trace.bytes.min(start + length), Half::of(start, trace.bytes));
        let mut score = BlockScore::of_costs(format!("byte {start}"), half, start, walk.cost(bytes.clone(), progress)?);
        score.trained_on = model.provenance().overlap(&identity, bytes) > Some(0);
        walk.found.stretches.push(score);
    }
    let Walk { mut found, coders, .. } = walk;
    found.coded_bytes.iter_mut().zip(coders).for_each(|(bytes, coder)| *bytes += coder.finish().len() as u64);
    Ok(found)
}
