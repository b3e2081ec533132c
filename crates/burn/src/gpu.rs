//! The fused engine on wgpu.
//!
//! Stored integers go up, inputs are made on the device, and a step reads nothing back. Work is cut into chunks and
//! shards that keep within the adapter's limits.

mod choice;
mod descent;
mod fused;
mod general;
mod kernels;
mod link;
mod model;
mod optimizer;
mod pass;
mod plan;
mod scorer;
mod steps;
mod store;
#[cfg(test)]
mod tests;
mod trial;

use mixtrain_runtime::spec::Shape;
use mixtrain_train::Result;
use mixtrain_train::engine::{Description, Engine, Scorer, State, Trainer};
use mixtrain_train::prepared::Corpus;

pub use self::choice::Kernels;
use self::link::Link;
use self::scorer::Scores;
use self::steps::Steps;
use crate::adapter::{Adapter, Language};
use crate::checks;

/// Our kernels on an open adapter.
#[derive(Clone)]
pub struct Gpu {
    link: Link,
    memory: u64,
    kernels: Kernels,
}

impl Gpu {
    /// Opens a device of its own on `adapter`. At most `memory` bytes of training data stay there. With `exact`,
    /// no product is taken in half precision.
    pub fn open(adapter: &Adapter, memory: u64, kernels: Kernels, exact: bool) -> Result<Self> {
        let may_fuse = kernels == Kernels::Fused || (kernels == Kernels::Auto && !adapter.software);
        let language = if may_fuse && !exact { adapter.language_for_matrices() } else { Language::Wgsl };
        Ok(Self { link: Link::new(adapter, language)?, memory, kernels })
    }

    fn steps<'a>(&self, shape: &Shape, corpus: &'a Corpus, batch: usize, state: &State) -> Result<Steps<'a>> {
        checks::start(shape, corpus, batch, state)?;
        self.link.open().guard(|| {
            let pass = choice::choose(&self.link, self.kernels, shape, corpus, batch)?;
            Steps::new(&self.link, pass, shape, corpus, batch, state, self.memory)
        })
    }
}

impl Engine for Gpu {
    fn describe(&self) -> Description {
        Description { engine: "fused", device: "wgpu", adapter: self.link.open().adapter.name.clone() }
    }

    fn trainer<'a>(
        &self,
        shape: &Shape,
        corpus: &'a Corpus,
        batch: usize,
        state: &State,
    ) -> Result<Box<dyn Trainer + 'a>> {
        Ok(Box::new(self.steps(shape, corpus, batch, state)?))
    }

    fn scorer(&self, shape: &Shape, weights: &[f32]) -> Result<Scorer<'static>> {
        checks::weights(shape, weights)?;
        let open = self.link.open();
        let mut scores = open.guard(|| Scores::new(&self.link, shape, weights))?;
        Ok(Box::new(move |block| open.guard(|| scores.logits(block))))
    }
}
