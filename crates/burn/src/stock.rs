//! The burn engine: stock operations and autodiff, with the CPU's inputs and optimiser.

use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use mixtrain_cpu::{Backpropagation, Cpu, HostSteps};
use mixtrain_gpu::adapter::{Adapter, Language};
use mixtrain_gpu::connection::Connection;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::buffer::Buffer;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{Error, Result, bail};
use mixtrain_train::engine::{BoxedTrainer, Description, DeviceKind, Engine, EngineKind, Scorer, State};
use mixtrain_train::prepared::{Corpus, Source};
use mixtrain_train::tile::TILE_ROWS;
use mixtrain_train::{Dropout, checks};

use crate::batch::Batch;
use crate::kind::LayerKind;
use crate::kinds;
use crate::module::{Architecture, Mixer};

/// Autodiff keeps every tensor of a pass, so a larger batch is taken in pieces of about this many rows.
const PIECE_ROWS: usize = 1 << 14;

/// The CPU, or an adapter.
#[derive(Clone)]
struct Backend(Option<Arc<Connection>>);

impl Backend {
    fn run<T>(&self, work: impl FnOnce(Device) -> Result<T>) -> Result<T> {
        match &self.0 {
            Some(connection) => connection.0.guard(|| work(connection.0.device.clone())),
            None => work(Device::flex()),
        }
    }

    fn read<const D: usize>(&self, tensor: Tensor<D>) -> Result<Vec<f32>> {
        let data = match &self.0 {
            Some(connection) => connection.0.wait(tensor.into_data_async())?,
            None => tensor.try_into_data().map_err(|error| Error::Invalid(error.to_string()))?,
        };
        Ok(data.iter().collect())
    }
}

/// The engine that trains the model as a burn `Module`.
pub struct Burn {
    backend: Backend,
    isa: Isa,
    kinds: Vec<Arc<dyn LayerKind>>,
}

impl Burn {
    /// On an adapter or on the CPU, with `kinds` of layer beside the native ones. The optimiser runs on `isa`.
    pub fn new(adapter: Option<&Adapter>, isa: Isa, kinds: Vec<Arc<dyn LayerKind>>) -> Result<Self> {
        let kinds = [kinds::native(), kinds].concat();
        for (at, name) in kinds.iter().map(|kind| kind.name()).enumerate() {
            if name.is_empty() || name.contains(':') || name != name.trim().to_lowercase() {
                bail!("no config can name the kind {name:?}: use lower case, and no colon");
            }
            if kinds[..at].iter().any(|earlier| earlier.name() == name) {
                bail!("two kinds of layer have the name {name:?}");
            }
        }
        let connection = adapter.map(|adapter| Connection::new(adapter, Language::Wgsl)).transpose()?;
        Ok(Self { backend: Backend(connection.map(Arc::new)), isa, kinds })
    }

    #[cfg(test)]
    pub(crate) fn lose_device(&self) {
        self.backend.0.iter().for_each(|connection| connection.0.wgpu.destroy());
    }
}

impl Engine for Burn {
    fn describe(&self) -> Description {
        let (device, adapter) = match &self.backend.0 {
            Some(connection) => (DeviceKind::Wgpu, connection.0.adapter.name.clone()),
            None => (DeviceKind::Cpu, Cpu::exact(self.isa).describe().adapter),
        };
        Description { engine: EngineKind::Burn, device, adapter }
    }

    fn foreign_maps(&self, kind: &str, inputs: usize, width: usize) -> Option<Vec<[usize; 2]>> {
        self.kinds.iter().find(|known| known.name() == kind).map(|kind| kind.maps(inputs, width))
    }

    fn trainer<'a>(&self, shape: &Shape, corpus: &'a Corpus, batch: usize, state: &State) -> Result<BoxedTrainer<'a>> {
        checks::start(shape, corpus, batch, state)?;
        let model = Autodiff { backend: self.backend.clone(), architecture: Architecture::new(shape, &self.kinds)? };
        Ok(Box::new(HostSteps::new(model, self.isa, shape, corpus, state)))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        checks::weights(shape, weights)?;
        let backend = self.backend.clone();
        let architecture = Architecture::new(shape, &self.kinds)?;
        let mixer = backend.run(|device| Ok(Mixer::new(&architecture, weights, &device)))?;
        Ok(Box::new(move |block| {
            checks::block(&architecture.shape, block)?;
            let sequences: Vec<Source> = block.sources().collect();
            let rows = architecture.shape.sequence_rows;
            let mut all = Vec::new();
            for piece in sequences.chunks(PIECE_ROWS.div_ceil(rows)) {
                let logits = backend.run(|device| {
                    let batch = Batch::new(&architecture.shape, piece, 0, Dropout::default(), &device);
                    backend.read(mixer.forward(&architecture, &batch)?)
                })?;
                for logits in logits.chunks(rows) {
                    all.extend(logits);
                    all.resize(all.len().next_multiple_of(TILE_ROWS), 0.0);
                }
            }
            Ok(all)
        }))
    }
}

struct Autodiff {
    backend: Backend,
    architecture: Architecture,
}

impl Backpropagation for Autodiff {
    fn backward(&mut self, weights: &[f32], batch: &[Source], dropout: Dropout, gradient: &mut Buffer) -> Result<f64> {
        let Self { backend, architecture } = self;
        gradient.fill(0.0);
        backend.run(|device| {
            let device = device.autodiff();
            let length = PIECE_ROWS.div_ceil(architecture.shape.sequence_rows);
            let mut loss = 0.0;
            for (index, piece) in batch.chunks(length).enumerate() {
                let mixer = Mixer::new(architecture, weights, &device);
                let piece = Batch::new(&architecture.shape, piece, index * length, dropout, &device);
                let nats = mixer.loss(architecture, &piece)?;
                let found = backend.read(mixer.gradient(&nats.backward()))?;
                architecture.places().zip(found).for_each(|(index, value)| gradient[index] += value);
                loss += f64::from(backend.read(nats)?[0]);
            }
            Ok(loss)
        })
    }
}
