//! What the common flags set up for every command.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result};
use mixtrain_runtime::isa::Isa;
use mixtrain_train::cache::Cache;
use mixtrain_train::device::Device;

use crate::args::{Common, DeviceArgs};

pub struct Context {
    pub started: Instant,
    pub isa: Isa,
    pub cache_dir: Option<PathBuf>,
    pub cache_limit: u64,
}

impl Context {
    pub fn new(common: &Common) -> Result<Self> {
        let started = Instant::now();
        rayon::ThreadPoolBuilder::new().num_threads(common.threads.unwrap_or(0).into()).build_global()?;
        let isa = common.isa.unwrap_or_else(Isa::best);
        Ok(Self { started, isa, cache_dir: common.cache_dir.clone(), cache_limit: common.cache_limit })
    }

    pub fn cache(&self) -> Result<Cache> {
        let folder = self.cache_dir.clone().or_else(Cache::default_folder);
        Ok(Cache { folder: folder.context("you have no home folder; give --cache-dir")?, limit: self.cache_limit })
    }

    pub fn device(&self, args: &DeviceArgs) -> Result<Device> {
        let device = Device::open(args.device.into(), self.isa, args.gpu_memory)?;
        tracing::info!("device: {} ({})", device.name(), device.adapter());
        Ok(device)
    }
}
