//! Small prepared data sets with random weights.

use mixtrain_data::progress::Silent;
use mixtrain_data::synthetic;
use mixtrain_runtime::features::Groups;
use mixtrain_runtime::layout::Layout;
use mixtrain_runtime::random::Random;
use mixtrain_runtime::spec::{Body, Mode, Spec};
use mixtrain_simd::OptimizerState;
use tempfile::TempDir;

use crate::cache::Cache;
use crate::config::{Config, Train};
use crate::engine::{Engine, State};
use crate::prepared::{Corpus, Prepared};
use crate::schedule::Schedule;

/// Twelve whole sequences and a short one.
const BLOCK_BYTES: usize = 99;
/// Whole and short sequences of both blocks; and a last batch that is one short sequence.
pub const BATCHES: [&[u32]; 2] = [&[3, 12, 0, 25, 7, 14, 20, 1, 13], &[12]];

pub struct Fixture {
    pub name: String,
    pub spec: Spec,
    pub layout: Layout,
    pub blocks: Vec<Prepared>,
    pub weights: Vec<f32>,
    _folder: TempDir,
}

fn slots(experts: u8) -> Vec<u8> {
    (0..experts).chain([25]).collect()
}

impl Fixture {
    pub fn new(mode: Mode, body: Body, width: usize, slots: &[u8], groups: Groups) -> Self {
        let records = synthetic::records(width as u64, 64 + 2 * BLOCK_BYTES, slots.len() - 1);
        Self::of_records(&records, mode, body, width, slots, groups)
    }

    pub fn of_records(
        records: &[mixtrain_data::trace::Record],
        mode: Mode,
        body: Body,
        width: usize,
        slots: &[u8],
        groups: Groups,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        let data = synthetic::data_set(folder.path(), records, slots, "tt").unwrap();
        let mut config = Config { features: Groups { table_bits: 12, ..groups }, ..Config::default() };
        (config.model.mode, config.model.body, config.model.width) = (mode, body, width);
        let (spec, cache) =
            (config.spec(data.manifest()), Cache { folder: folder.path().join("cache"), limit: 1 << 30 });
        let blocks = cache.prepare(&data, data.open_blocks(&[0, 1]).unwrap(), &spec, &Silent).unwrap();
        let (layout, mut random) = (spec.layout(), Random::new(1, 0));
        let mut weights = vec![0.0; layout.flat_len()];
        layout
            .tensors()
            .iter()
            .flat_map(|tensor| &tensor.indices)
            .for_each(|&index| weights[index] = 0.2 * random.signed());
        Self { name: format!("{mode} {body} {width} {slots:?}"), spec, layout, blocks, weights, _folder: folder }
    }

    /// Both modes and all bodies, at widths and column counts on both sides of a vector's length.
    pub fn variety() -> impl Iterator<Item = Self> {
        let (all, none) = (Groups::all(true), Groups::all(false));
        let cases = [
            (Mode::Replace, Body::Recurrent, 48, slots(24), all),
            (Mode::Residual, Body::Recurrent, 5, slots(15), Groups { costs: false, words: false, ..all }),
            (Mode::Replace, Body::Dense, 17, vec![0, 25, 2, 1], Groups { bytes: false, spread: false, ..all }),
            (Mode::Residual, Body::Dense, 80, slots(1), none),
            (Mode::Replace, Body::Linear, 0, slots(16), none),
        ];
        cases.into_iter().map(|(mode, body, width, slots, groups)| Self::new(mode, body, width, &slots, groups))
    }

    pub fn small() -> Self {
        Self::new(Mode::Replace, Body::Recurrent, 8, &slots(3), Groups { costs: true, ..Groups::all(false) })
    }

    /// Every 100th row has all experts at their bound, and the bit against them.
    pub fn with_outrages(mode: Mode) -> Self {
        let mut records = synthetic::records(2, 64 + 2 * BLOCK_BYTES, 4);
        for (at, record) in records.iter_mut().step_by(100).enumerate() {
            let (final_p, logit) = if at % 2 == 0 { (65535, f32::INFINITY) } else { (1, -100.0) };
            *record = mixtrain_data::trace::Record::new(final_p, logit < 0.0, [logit; 26]);
        }
        let mut fixture = Self::of_records(&records, mode, Body::Recurrent, 16, &slots(4), Groups::all(true));
        fixture.weights.iter_mut().for_each(|weight| *weight *= 20.0);
        fixture
    }

    pub fn corpus(&self) -> Corpus<'_> {
        Corpus(&self.blocks)
    }

    pub fn state(&self, rotated: bool) -> State {
        State { weights: self.weights.clone(), optimizer: OptimizerState::new(&self.layout, rotated) }
    }

    pub fn schedule(&self, batch: usize, steps: usize) -> Schedule {
        let epochs = steps.div_ceil(self.corpus().sequences().div_ceil(batch));
        let config = Train { batch_rows: 64 * batch, epochs, max_steps: Some(steps), clip: 0.3, ..Train::default() };
        Schedule::new(&config, self.corpus().sequences())
    }

    /// Takes the steps of a schedule from `first` on.
    pub fn steps(&self, engine: &mut dyn Engine, schedule: &Schedule, mut first: usize) {
        while first < schedule.last_step {
            let order = schedule.order(first);
            engine.plan(&order);
            for batch in order.chunks(schedule.batch) {
                engine
                    .step(batch, schedule.dropout(first), &schedule.update(first, self.corpus().rows(batch)))
                    .unwrap();
                first += 1;
            }
        }
    }

    /// Holds each tensor of `found` to within `tolerance` of the largest value in that of `expected`.
    #[track_caller]
    pub fn assert_close(&self, found: &[f32], expected: &[f32], tolerance: f32) {
        let mut padding = found.to_vec();
        for tensor in self.layout.tensors() {
            let scale = tensor.indices.iter().map(|&index| expected[index].abs()).fold(0.0, f32::max);
            assert!(scale > 0.0, "{}: {} is all zeros", self.name, tensor.name);
            for &index in &tensor.indices {
                let (found, expected) = (found[index], expected[index]);
                assert!(
                    (found - expected).abs() <= tolerance * scale,
                    "{}: {}: {found}, not {expected}",
                    self.name,
                    tensor.name
                );
                padding[index] = 0.0;
            }
        }
        assert!(padding.iter().all(|&value| value == 0.0), "{}: the padding has moved", self.name);
    }
}
