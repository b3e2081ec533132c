//! Which precision the steps take, and whether their stages share dispatches.

use mixtrain_cpu::Cpu;
use mixtrain_runtime::spec::Shape;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{Result, bail};
use mixtrain_train::engine::KernelChoice;
use mixtrain_train::prepared::Corpus;
use mixtrain_train::trial::{Trial, TrialResults};

use crate::device::Device;
use crate::measure::Timing;
use crate::pass::Pass;
use crate::plan::DispatchPlan;
use crate::steps::Steps;

/// A model's trial on a device, with what the CPU made of it.
pub struct KernelTrial<'a> {
    device: &'a Device,
    trial: Trial<'a>,
    expected: TrialResults,
}

impl<'a> KernelTrial<'a> {
    pub fn new(device: &'a Device, shape: &'a Shape, corpus: &'a Corpus, rotated: bool) -> Result<Self> {
        let trial = Trial::new(shape, corpus, rotated);
        Ok(Self { device, expected: trial.run_on(&Cpu::exact(Isa::best()))?, trial })
    }

    /// Why steps with this plan cannot be used, unless they run and agree with the CPU's.
    fn fault(&self, plan: DispatchPlan, is_fused: bool) -> Result<Option<String>> {
        let Trial { shape, corpus, batch, start } = &self.trial;
        let pass = Pass::new(self.device, plan, is_fused, batch.len())?;
        let products = pass.products();
        let mut steps = Steps::new(self.device, pass, shape, corpus, batch.len(), start, 0)?;
        match self.trial.run(&mut steps) {
            Ok(found) => {
                let errors = self.trial.errors(&found, &self.expected);
                Ok((!errors.are_rounding(products)).then(|| format!("it disagrees with the CPU: {errors}")))
            }
            // A driver may turn a kernel down and leave the device sound.
            Err(error) => self.device.open().check().map(|()| Some(format!("it did not run: {error}"))),
        }
    }

    /// The pass for batches of `batch` sequences. Time never decides its precision, so a run can be repeated.
    pub fn choose(&self, kernels: KernelChoice, batch: usize) -> Result<Pass> {
        let Self { device, trial: Trial { shape, corpus, start, .. }, .. } = self;
        // Without a hidden layer there is nothing to multiply.
        let half = device.fragment.filter(|_| !shape.layers.is_empty());
        for fragment in half.map(Some).into_iter().chain([None]) {
            let plan = DispatchPlan::training(shape, fragment)?;
            let ways = match kernels {
                KernelChoice::Auto => vec![device.prefers_fused(&plan), !device.prefers_fused(&plan)],
                named => vec![named == KernelChoice::Fused],
            };
            let mut sound = Vec::new();
            for is_fused in ways {
                let pass = Pass::new(device, plan, is_fused, batch)?;
                match self.fault(plan, is_fused)? {
                    Some(why) => {
                        tracing::warn!("doing without `kernel` {} in {}, as {why}", pass.name(), pass.products())
                    }
                    None if device.is_software => return Ok(pass),
                    None => sound.push(pass),
                }
            }
            if let [one, other] = &sound[..] {
                let timing = Timing::new(device, shape, corpus, &start.weights, one)?;
                let slower = usize::from(timing.pass(one)? <= timing.pass(other)?);
                sound.remove(slower);
            }
            if let Some(pass) = sound.pop() {
                return Ok(pass);
            }
        }
        let name = &device.open().adapter.name;
        bail!(
            "no kernel passed its trial on {name}; try another `kernel`, `products` f32, a newer driver or `device` cpu"
        )
    }
}
