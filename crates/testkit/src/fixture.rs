//! Small prepared data sets with random weights, and what every engine must make of them.

use mixtrain_data::DataSet;
use mixtrain_data::trace::{Trace, TraceRecord};
use mixtrain_runtime::file::{Precision, Provenance};
use mixtrain_runtime::spec::{Mode, Shape, Spec};
use mixtrain_runtime::{Model, Probability, ProbabilityBits};
use mixtrain_score::replay;
use mixtrain_support::progress::Silent;
use mixtrain_train::Dropout;
use mixtrain_train::cache::Cache;
use mixtrain_train::calibrate::{fit_front, fit_sure_rows};
use mixtrain_train::config::{Config, Groups, Train};
use mixtrain_train::engine::{Engine, State, Trainer};
use mixtrain_train::optimizer::OptimizerState;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::random::Random;
use mixtrain_train::schedule::Schedule;
use tempfile::TempDir;

use crate::foreign::Foreign;
use crate::{draw, synthetic};

/// Twelve whole sequences of 64 rows and a short one.
const BLOCK_BYTES: usize = 99;
/// Its key wraps around within a batch.
pub const DROPOUT: Dropout = Dropout { key: 0xffff_ff00, rate: 0.25 };

/// Two training blocks, and a model.
#[allow(missing_docs)]
pub struct Fixture {
    pub name: String,
    pub spec: Spec,
    pub shape: Shape,
    pub corpus: Corpus,
    pub weights: Vec<f32>,
    pub folder: TempDir,
}

impl Fixture {
    fn prepare(folder: TempDir, data: &DataSet, config: &Config, engine: Option<&dyn Engine>) -> Self {
        let foreign = |kind: &str, inputs, width| engine?.foreign_maps(kind, inputs, width);
        let mut spec = config.spec(&[data.manifest()], foreign).unwrap();
        let cache = Cache { folder: folder.path().join("cache"), limit: 1 << 30 };
        let blocks = cache.add_online_logits(data, data.open_blocks(&[0, 1]).unwrap(), &spec, &Silent).unwrap();
        fit_front(&mut spec, &blocks);
        fit_sure_rows(&mut spec, &blocks).unwrap();
        let corpus = Corpus::new(cache.prepare(blocks, &spec, &Silent).unwrap());
        let shape = spec.shape();
        let weights = Random::new(1, 0).weights(&shape, |tensor| {
            let bound = if tensor.shape.len() == 2 { 1.5 / (tensor.shape[0] as f32).sqrt() } else { 0.5 };
            Some(if tensor.family == "output" { 0.3 * bound } else { bound })
        });
        let name = format!("{} columns, {:?}", spec.columns.len(), config.model);
        Self { name, spec, shape, corpus, weights, folder }
    }

    /// On `res_v3` records whose first `experts` slots are in use.
    pub fn of_records(records: &[TraceRecord], experts: u8, mode: Mode, layers: &[&str], groups: Groups) -> Self {
        let mut config = Config { features: groups, ..Config::default() };
        config.model.mode = mode;
        config.model.layers = Some(layers.iter().map(|&layer| layer.into()).collect());
        Self::of_config(records, experts, config)
    }

    /// The same for any config, but with small tables.
    pub fn of_config(records: &[TraceRecord], experts: u8, mut config: Config) -> Self {
        let folder = TempDir::new().unwrap();
        let slots = Vec::from_iter((0..experts).chain([25]));
        let data = synthetic::data_set(folder.path(), records, &slots, "tt").unwrap();
        config.features.table_bits = 12;
        Self::prepare(folder, &data, &config, None)
    }

    /// 26 sequences of up to 64 rows.
    pub fn new(experts: u8, mode: Mode, layers: &[&str], groups: Groups) -> Self {
        Self::of_records(&synthetic::records(1, 64 + 2 * BLOCK_BYTES, experts.into()), experts, mode, layers, groups)
    }

    /// The layers of `configs/replace.toml` on cmix's columns, in sequences of one tile.
    pub fn usual() -> Self {
        Self::new(24, Mode::Replace, &["dense:48", "recurrent:48"], Groups::default())
    }

    /// A fixture so small that a step is quick.
    pub fn small() -> Self {
        Self::new(3, Mode::Replace, &["dense:8", "recurrent:8"], Groups { costs: true, ..Groups::all(false) })
    }

    /// The case of a seed, whose trace and layout are in its folder.
    pub fn drawn(seed: u64) -> Self {
        let (compressor, config) = draw::case(seed);
        Self::of_compressor(compressor, BLOCK_BYTES.max(config.model.sequence_rows / 8 + 11), &config, None)
    }

    /// On a made-up compressor's trace, for layers whose foreign kinds `engine` knows.
    pub(crate) fn of_compressor(
        compressor: Foreign,
        block_bytes: usize,
        config: &Config,
        engine: Option<&dyn Engine>,
    ) -> Self {
        let folder = TempDir::new().unwrap();
        compressor.write(folder.path(), 64 + 2 * block_bytes);
        let trace = Trace::open(&folder.path().join("trace.bin"), Some(&folder.path().join("layout.toml"))).unwrap();
        let data = synthetic::pack_evenly(&trace, &folder.path().join("data"), "tt").unwrap();
        Self::prepare(folder, &data, config, engine)
    }

    /// The usual fixture, one for each of the drawn seeds, and one whose reference is its online mixers' logit.
    pub fn variety() -> impl Iterator<Item = Self> {
        [Self::usual()].into_iter().chain(draw::SEEDS.chain([draw::ONLINE_SEEDS.start]).map(Self::drawn))
    }

    /// The drawn fixtures whose models have pools.
    pub fn wide() -> impl Iterator<Item = Self> {
        draw::WIDE_SEEDS.chain(draw::ONLINE_SEEDS.skip(1).step_by(2)).map(Self::drawn)
    }

    /// Every 100th row has all experts at their bound, and the bit against them.
    pub fn with_confident_misses(mode: Mode) -> Self {
        let mut records = synthetic::records(2, 64 + 2 * BLOCK_BYTES, 4);
        for (at, record) in records.iter_mut().step_by(100).enumerate() {
            let (final_p, logit) = if at % 2 == 0 { (65535, f32::INFINITY) } else { (1, -100.0) };
            *record = TraceRecord::new(final_p, logit < 0.0, [logit; 26]);
        }
        let mut fixture = Self::of_records(&records, 4, mode, &["dense:16", "recurrent:16"], Groups::default());
        fixture.weights.iter_mut().for_each(|weight| *weight *= 20.0);
        fixture
    }

    /// Its model.
    pub fn model(&self) -> Model {
        Model::new(&self.spec, std::slice::from_ref(&self.weights), Precision::F32, &Provenance::default()).unwrap()
    }

    /// Up to nine sequences out of order, the corpus's last among them; and that last one alone.
    pub fn batches(&self) -> [Vec<u32>; 2] {
        let last = self.corpus.sequences() as u32 - 1;
        let mut others: Vec<u32> = (0..last).collect();
        Random::new(2, 0).shuffle(&mut others);
        others.truncate((512 / self.shape.sequence_rows).clamp(2, 8));
        others.insert(1, last);
        [others, vec![last]]
    }

    /// The state before the first step, for SOAP or for AdamW.
    pub fn state(&self, rotated: bool) -> State {
        State { weights: self.weights.clone(), optimizer: OptimizerState::new(&self.shape, rotated) }
    }

    /// Steps of `batch` sequences.
    pub fn schedule(&self, batch: usize, steps: usize) -> Schedule {
        let epochs = steps.div_ceil(self.corpus.sequences().div_ceil(batch));
        let rows = self.shape.sequence_rows;
        let config =
            Train { batch_rows: Some(rows * batch), epochs, max_steps: Some(steps), clip: 0.3, ..Train::default() };
        Schedule::new(&config, self.corpus.sequences(), rows)
    }

    /// Takes the steps of a schedule from `first` on.
    pub fn steps(&self, trainer: &mut dyn Trainer, schedule: &Schedule, mut first: usize) {
        while first < schedule.last_step {
            let order = schedule.order(first);
            trainer.plan(&order);
            for batch in order.chunks(schedule.batch) {
                trainer.backward(batch, schedule.dropout(first)).unwrap();
                trainer.descend(&schedule.update(first, self.corpus.rows(batch))).unwrap();
                first += 1;
            }
        }
    }

    /// The state after so many steps.
    pub fn trained(&self, engine: &dyn Engine, rotated: bool, batch: usize, steps: usize) -> State {
        let mut trainer = engine.trainer(&self.shape, &self.corpus, batch, &self.state(rotated)).unwrap();
        self.steps(&mut *trainer, &self.schedule(batch, steps), 0);
        trainer.state().unwrap()
    }

    /// A batch's summed loss, and its gradient.
    pub fn gradient(&self, engine: &dyn Engine, batch: &[u32], dropout: Dropout) -> (f64, Vec<f32>) {
        let mut trainer = engine.trainer(&self.shape, &self.corpus, batch.len().max(3), &self.state(false)).unwrap();
        trainer.plan(batch);
        trainer.backward(batch, dropout).unwrap();
        (trainer.loss(true).unwrap(), trainer.gradient().unwrap())
    }

    /// Asserts that an engine's probabilities are within 1 in 65536 of the runtime's, which adds in another order.
    #[track_caller]
    pub fn assert_probabilities(&self, engine: &dyn Engine) {
        let prepared = &self.corpus.blocks()[1];
        let found = prepared.probabilities(&engine.scorer(&self.shape, &self.weights).unwrap()(prepared).unwrap());
        let expected = replay::probabilities(&self.model(), &prepared.block).unwrap();
        assert_eq!(found.len(), expected.len());
        let step = |p: &Probability| p.numerator(ProbabilityBits::NARROW);
        assert!(
            found.iter().zip(&expected).all(|(found, expected)| step(found).abs_diff(step(expected)) <= 1),
            "{}",
            self.name
        );
    }

    /// Holds each tensor of `found` to within `tolerance` of the largest value in that of `expected`.
    #[track_caller]
    pub fn assert_close(&self, found: &[f32], expected: &[f32], tolerance: f32) {
        let mut padding = found.to_vec();
        for tensor in self.shape.tensors() {
            let scale = tensor.indices.iter().map(|&index| expected[index].abs()).fold(0.0, f32::max);
            assert!(scale > 0.0, "{}: {} is all zeros", self.name, tensor.name);
            for &index in &tensor.indices {
                let found = found[index];
                let expected = expected[index];
                let name = &self.name;
                let tensor = &tensor.name;
                assert!((found - expected).abs() <= tolerance * scale, "{name}: {tensor}: {found}, not {expected}");
                padding[index] = 0.0;
            }
        }
        assert!(padding.iter().all(|&value| value == 0.0), "{}: the padding has moved", self.name);
    }
}
