//! Rows to time a model on. Rows that skip the network come in bursts, so the sample is taken from several places.

use std::time::Instant;

use mixtrain_data::trace::{TraceRows, spell};
use mixtrain_runtime::spec::Spec;
use mixtrain_runtime::{Model, Predictor, Probability};
use mixtrain_support::{At, Result};

use crate::selection::Selection;

/// The sample takes a run of `PLACE_ROWS` rows from each of so many places.
const PLACES: usize = 16;
const PLACE_ROWS: usize = 2048;
/// Rows that are timed together. Only a lap's quickest pass counts, since other processes may have slowed the rest.
const LAP_ROWS: usize = 512;
const PASSES: usize = 3;

/// One row, as a model stores it.
pub struct Row {
    /// The columns' int8 values. A skipped row has none.
    pub quantised: Option<Vec<i8>>,
    pub final_p: Probability,
    pub bit: bool,
}

/// Rows of whole bytes from all over a selection.
pub fn rows(model: &Model, selection: &Selection) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    match selection {
        Selection::Blocks(blocks) => {
            let blocks = &blocks.blocks;
            let mut binding = blocks[0].manifest().bind(model.spec()).at(blocks[0].root())?;
            for place in 0..PLACES {
                let block = &blocks[place * blocks.len() / PLACES];
                let start = (place * blocks.len() % PLACES) * (block.rows() / 8) / PLACES * 8;
                rows.extend((start..block.rows().min(start + PLACE_ROWS)).map(|row| Row {
                    quantised: (!block.is_skipped(row)).then(|| block.model_row(row, &mut binding).to_vec()),
                    final_p: block.probability(row),
                    bit: block.labels()[row] == 1,
                }));
            }
        }
        Selection::Trace(trace, _) => {
            let mut binding = trace.bind(model.spec())?;
            let mut take = |read: &TraceRows| {
                rows.extend((0..read.labels.len()).take(PLACES * PLACE_ROWS).map(|row| Row {
                    quantised: (read.skipped[row] == 0).then(|| binding.quantise_values(read.values_of(row)).to_vec()),
                    final_p: read.final_p[row],
                    bit: read.labels[row] == 1,
                }));
                Ok(())
            };
            take(&trace.surveyed_rows)?;
            for place in (0..PLACES).filter(|_| !trace.streams.is_empty()) {
                let stream = &trace.streams[place * trace.streams.len() / PLACES];
                let start = (place * trace.streams.len() % PLACES) as u64 * stream.bytes() / PLACES as u64 * 8;
                stream.read(&trace.layout, start..start + PLACE_ROWS as u64, true, &mut take)?;
            }
        }
    }
    Ok(rows)
}

/// The nanoseconds that the runtime takes for a bit, with that bit's share of a reset.
pub fn time_runtime(model: &Model, sample: &[Row]) -> Result<f64> {
    let Spec { reset_bytes, prime_bytes, .. } = *model.spec();
    let endless = model.with_spec(|spec| spec.reset_bytes = Spec::MAX_PERIOD)?;
    let mut predictor = Predictor::new(&endless)?;
    let text = Vec::from_iter(spell(&Vec::from_iter(sample.iter().map(|row| u8::from(row.bit)))));
    let mut laps = vec![f64::INFINITY; sample.len().div_ceil(LAP_ROWS)];
    let mut priming = f64::INFINITY;
    for _ in 0..PASSES {
        let start = Instant::now();
        predictor.reset_history(&text);
        priming = priming.min(start.elapsed().as_secs_f64());
        predictor.prime(&[]);
        for (lap, rows) in laps.iter_mut().zip(sample.chunks(LAP_ROWS)) {
            let start = Instant::now();
            for Row { quantised, final_p, bit } in rows {
                let Some(quantised) = quantised else {
                    predictor.skip(*bit).expect("every prediction has had its update");
                    continue;
                };
                std::hint::black_box(predictor.predict_quantised(quantised, *final_p));
                predictor.update(*bit).expect("the row has been predicted");
            }
            *lap = lap.min(start.elapsed().as_secs_f64());
        }
    }
    let reset = priming * prime_bytes as f64 / text.len().min(prime_bytes).max(1) as f64;
    Ok(1e9 * (laps.iter().sum::<f64>() / sample.len().max(1) as f64 + reset / (8 * reset_bytes) as f64))
}
