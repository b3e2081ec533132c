//! The mixer as a compressor calls it.

use std::ops::RangeInclusive;

use mixtrain_support::{Error, Result, ensure};

use crate::fallback::Fallback;
use crate::file::Model;
use crate::inputs::History;
use crate::network::Network;
use crate::online::{After, Before};
use crate::probability::{Probability, ProbabilityBits};
use crate::spec::{BoundSelector, Mode, Quantiser, Role};
use crate::vector::isa::Isa;
use crate::vector::lanes::padded;

const UPDATE_MISSING: &str = "call update after predict, on every bit";

/// A model with the state of one stream. It allocates only when it is made.
pub struct Predictor {
    isa: Isa,
    quantiser: Quantiser,
    /// How many values a row may have: enough for every column that the model reads, up to all the compressor's.
    value_counts: RangeInclusive<usize>,
    stored: Vec<i8>,
    before: Option<Before>,
    history: History,
    network: Network,
    after: Option<After>,
    bits: ProbabilityBits,
    fallback: Option<Fallback>,
    selector: BoundSelector,
    /// The next row's number in its stream.
    row: u64,
    awaits_update: bool,
    /// Whether the last prediction skipped the network.
    is_sure: bool,
}

impl Predictor {
    /// A predictor at the start of a stream. It fails if there is no memory for the model's tables.
    pub fn new(model: &Model) -> Result<Self> {
        Self::on(model, Isa::best())
    }

    /// Starts a stream afresh, with the stored weights, after `bytes`: the text that comes before the next bit.
    pub fn prime(&mut self, bytes: &[u8]) {
        self.prime_at(bytes, 0);
    }

    /// The probability, out of 65536 and never 0, that the next bit is a 1.
    ///
    /// `logits` has a value for each of [`Model::columns`]: a natural-log logit, unless the trace's
    /// layout gave the column another unit or the role `side`. A replace model ignores `final_p` and
    /// the final mixer's logit, which may be left out when it comes last.
    ///
    /// It fails, and changes nothing, if a value is missing, the last prediction has had no update, or the model's
    /// probabilities have more than 16 bits.
    pub fn predict(&mut self, logits: &[f32], final_p: u16) -> Result<u16> {
        ensure!(self.bits.is_narrow(), "the model's probabilities have {} bits; call predict_wide", self.bits.get());
        self.predict_wide(logits, final_p.into()).map(|p| p as u16)
    }

    /// The same for any [`Model::probability_bits`]: `final_p` and the result are out of two to that power.
    pub fn predict_wide(&mut self, logits: &[f32], final_p: u32) -> Result<u32> {
        let columns = self.value_counts.end();
        ensure!(self.value_counts.contains(&logits.len()), "give a value for each of the model's {columns} columns");
        ensure!(!self.awaits_update, "{UPDATE_MISSING}");
        self.isa.run(
            #[inline(always)]
            || self.quantiser.store(logits, &mut self.stored),
        );
        Ok(self.predict_stored(Probability::new(final_p, self.bits)).numerator(self.bits))
    }

    /// Takes in the bit that was coded. A model that learns does so here.
    ///
    /// It fails, and changes nothing, if the bit was not predicted first.
    pub fn update(&mut self, bit: bool) -> Result<()> {
        ensure!(self.awaits_update, "call predict before update, on every bit");
        self.awaits_update = false;
        let Self { before, history, network, after, fallback, is_sure, .. } = self;
        self.isa.run(
            #[inline(always)]
            || {
                if let Some(fallback) = fallback.as_mut().filter(|fallback| !*is_sure || fallback.covers_sure_rows()) {
                    fallback.update(bit);
                }
                if let Some(before) = before {
                    before.update(bit);
                }
                if *is_sure {
                    return history.skip(bit);
                }
                let miss = history.reference().outcome(bit).miss;
                if let Some(after) = after {
                    after.learn(miss == 0.0);
                }
                network.learn(miss);
                history.record(bit);
            },
        );
        self.advance(bit);
        Ok(())
    }

    /// Takes in a bit that the model does not code, in place of both `predict` and `update`. It fails,
    /// and changes nothing, if the last prediction has had no update.
    pub fn skip(&mut self, bit: bool) -> Result<()> {
        ensure!(!self.awaits_update, "{UPDATE_MISSING}");
        self.isa.run(
            #[inline(always)]
            || self.history.skip(bit),
        );
        self.before.iter_mut().for_each(|before| before.skip(bit));
        self.advance(bit);
        Ok(())
    }

    fn advance(&mut self, bit: bool) {
        self.after.iter_mut().for_each(|after| after.push(bit));
        self.row += 1;
    }

    fn predict_stored(&mut self, final_p: Probability) -> Probability {
        self.awaits_update = true;
        let sure = self.isa.run(
            #[inline(always)]
            || {
                if let Some(before) = &mut self.before {
                    let outputs = before.predict(&self.stored);
                    self.stored[*self.value_counts.end()..][..outputs.len()].copy_from_slice(outputs);
                }
                self.history.observe(&self.stored, final_p.rounded(self.bits))
            },
        );
        self.is_sure = sure.is_some();
        let own = sure.unwrap_or_else(|| self.network_probability());
        match self.fallback.as_mut().filter(|fallback| sure.is_none() || fallback.covers_sure_rows()) {
            Some(fallback) => self.isa.run(
                #[inline(always)]
                || {
                    let backup = fallback.backup(&self.history.experts, final_p);
                    fallback.mix(own, backup)
                },
            ),
            None => own,
        }
    }

    fn network_probability(&mut self) -> Probability {
        self.network.select(self.selector.set_for(self.row, &self.stored));
        let margin = self.isa.run(
            #[inline(always)]
            || {
                let margin = self.network.forward(&self.history);
                let Some(after) = &mut self.after else { return margin };
                after.correct(margin, &self.network, &self.history.experts, &self.stored)
            },
        );
        Probability::of_logit(self.history.reference().sign * margin, self.bits)
    }
}

/// For mixtrain's own crates. These may change in any release.
#[doc(hidden)]
impl Predictor {
    pub fn on(model: &Model, isa: Isa) -> Result<Self> {
        let spec = model.spec();
        let columns = &spec.columns;
        spec.check_native().map_err(Error::invalid)?;
        let read =
            columns.positions(|role| role != Role::Online && (role != Role::Final || spec.mode == Mode::Residual));
        let mut predictor = Self {
            isa,
            quantiser: Quantiser::new(columns),
            value_counts: read.last().map_or(0, |column| column + 1)..=columns.given(),
            stored: vec![0; padded(columns.row_bytes())],
            before: spec.online.before.as_ref().map(|mixers| Before::new(mixers, columns)),
            history: History::new(spec)?,
            network: Network::new(model, isa),
            after: spec.online.after.as_ref().map(|mixers| After::new(mixers, spec)),
            bits: spec.probability_bits,
            fallback: Fallback::new(spec),
            selector: spec.selector.bind(columns),
            row: 0,
            awaits_update: false,
            is_sure: false,
        };
        predictor.prime(&[]);
        Ok(predictor)
    }

    /// Stops running the online mixers before the network. Rows must then come with those mixers' logits.
    pub fn expect_online_columns(&mut self) {
        self.before = None;
    }

    /// As [`Self::prime`], for a next bit that starts byte `offset` of its stream.
    pub fn prime_at(&mut self, bytes: &[u8], offset: u64) {
        self.before.iter_mut().for_each(|before| before.restart(bytes));
        self.history.prime(bytes);
        self.after.iter_mut().for_each(|after| after.restart(bytes));
        self.fallback.iter_mut().for_each(Fallback::restart);
        self.network.load(0);
        self.awaits_update = false;
        self.jump(offset);
    }

    /// Does the work of one periodic reset after `bytes`, for a caller that times it. The online mixers have no such reset.
    pub fn reset_history(&mut self, bytes: &[u8]) {
        self.history.prime(bytes);
    }

    /// Continues at byte `offset` of the stream. All state is kept, unless that byte lies in another region.
    pub fn jump(&mut self, offset: u64) {
        self.row = 8 * offset;
    }

    /// As [`Self::predict`], from a stored row of the model's columns.
    pub fn predict_quantised(&mut self, quantised: &[i8], final_p: Probability) -> Probability {
        self.stored[..quantised.len()].copy_from_slice(quantised);
        self.predict_stored(final_p)
    }

    /// The history behind the last prediction.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Whether the last prediction skipped the network, so that it has no gates.
    pub fn is_sure(&self) -> bool {
        self.is_sure
    }

    /// Before its update, the last prediction's gate for each gated column and each output of the front, then its bias.
    pub fn gates(&self) -> &[f32] {
        self.network.gates()
    }

    /// The flat weights that the last prediction used, or the common ones before any.
    pub fn weights(&self) -> &[f32] {
        self.network.weights()
    }
}
