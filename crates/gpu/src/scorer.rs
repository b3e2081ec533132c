//! Scoring blocks with the forward stages, in f32.

use mixtrain_runtime::spec::Shape;
use mixtrain_support::Result;
use mixtrain_train::checks;
use mixtrain_train::prepared::{Prepared, Source};
use mixtrain_train::tile::TILE_ROWS;

use crate::device::{Buffer, Device};
use crate::model::Model;
use crate::pass::{Chunk, Pass};
use crate::plan::DispatchPlan;
use crate::staging::{Sent, Staging};
use crate::transfer::Reading;

struct Buffers {
    pass: Pass,
    window: Buffer,
    staging: Staging,
}

pub struct Scores {
    device: Device,
    shape: Shape,
    plan: DispatchPlan,
    model: Model,
    /// The buffers are made for the first block, whose length decides their size.
    buffers: Option<Buffers>,
}

impl Scores {
    pub fn new(device: &Device, shape: &Shape, weights: &[f32]) -> Result<Self> {
        let plan = DispatchPlan::scoring(shape)?;
        device.release()?;
        let model = Model::new(device, shape, weights, false)?;
        Ok(Self { device: device.clone(), shape: shape.clone(), plan, model, buffers: None })
    }

    /// The buffers for `sequences` at a time, or for fewer if the training data has left no room for them.
    fn buffers(&self, sequences: usize) -> Result<Buffers> {
        let device = &self.device;
        let made = Pass::new(device, self.plan, device.prefers_fused(&self.plan), sequences).and_then(|pass| {
            let (staging, window) = Staging::with_window(device, self.plan.shape.tile, pass.chunk)?;
            Ok(Buffers { pass, window, staging })
        });
        match made {
            Err(_) if sequences > 1 => device.release().and_then(|()| self.buffers(sequences / 2)),
            made => made,
        }
    }

    pub fn logits(&mut self, block: &Prepared) -> Result<Vec<f32>> {
        checks::block(&self.shape, block)?;
        let tile = self.plan.shape.tile;
        let buffers = self.buffers.take().map_or_else(|| self.buffers(block.sequences()), Ok)?;
        let Buffers { pass, window, staging } = self.buffers.insert(buffers);
        let mut logits = Vec::with_capacity(block.sequences() * tile.tiles * TILE_ROWS);
        let mut finish = |reading: Reading| reading.finish().map(|floats| logits.extend(floats));
        // The device works on one chunk while the host's threads copy the next, and the last one's logits come back.
        let mut pending = None;
        for sources in block.sources().collect::<Vec<Source>>().chunks(pass.chunk) {
            staging.send(window, 0, sources, &mut Sent::default())?;
            pass.run(&self.model, window, Chunk { count: sources.len(), accumulates: false });
            let reading = self.device.start_read(&pass.results, sources.len() * tile.tiles * TILE_ROWS)?;
            pending.replace(reading).map_or(Ok(()), &mut finish)?;
        }
        pending.map_or(Ok(()), &mut finish)?;
        Ok(logits)
    }
}
