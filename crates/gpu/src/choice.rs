//! Choosing a run's kernels: their precision, and whether their stages are fused.

use mixtrain_cpu::Cpu;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{Result, bail};
use mixtrain_train::engine::KernelChoice;
use mixtrain_train::trial::{Trial, TrialResults};

use crate::device::Device;
use crate::measure::Timing;
use crate::pass::Pass;
use crate::plan::DispatchPlan;
use crate::steps::Steps;

/// Why the kernels of `pass` cannot be used, unless they run and agree with the CPU's `expected` results.
fn fault(pass: &Pass, trial: &Trial, expected: &TrialResults) -> Result<Option<String>> {
    let small = Pass::new(&pass.device, pass.plan, pass.is_fused, trial.batch.len())?;
    match trial.run(&mut Steps::new(small, trial.shape, trial.corpus, &trial.start, 0)?) {
        Ok(found) => {
            let errors = trial.errors(&found, expected);
            Ok((!errors.are_rounding(pass.products())).then(|| format!("it disagrees with the CPU: {errors}")))
        }
        // A driver may reject a kernel and leave the device usable.
        Err(error) => pass.device.open().check().map(|()| Some(format!("it did not run: {error}"))),
    }
}

/// The pass for batches of `batch` sequences. Timing never decides its precision, so a run can be repeated.
pub fn choose(device: &Device, trial: &Trial, kernels: KernelChoice, batch: usize) -> Result<Pass> {
    let expected = trial.run_on(&Cpu::exact(Isa::best()))?;
    let mut plans =
        vec![DispatchPlan::training(trial.shape, device.fragment)?, DispatchPlan::training(trial.shape, None)?];
    plans.dedup();
    for plan in plans {
        let candidates = match kernels {
            KernelChoice::Auto => vec![device.prefers_fused(&plan), !device.prefers_fused(&plan)],
            named => vec![named == KernelChoice::Fused],
        };
        let mut correct = Vec::new();
        for is_fused in candidates {
            let pass = Pass::new(device, plan, is_fused, batch)?;
            match fault(&pass, trial, &expected)? {
                Some(why) => tracing::warn!("doing without `kernel` {} in {}, as {why}", pass.name(), pass.products()),
                None if device.is_software => return Ok(pass),
                None => correct.push(pass),
            }
        }
        if let [one, other] = &correct[..] {
            let timing = Timing::new(trial.shape, trial.corpus, &trial.start.weights, one)?;
            let slower = usize::from(timing.pass(one)? <= timing.pass(other)?);
            correct.remove(slower);
        }
        if let Some(pass) = correct.pop() {
            return Ok(pass);
        }
    }
    let name = &device.open().adapter.name;
    bail!("no kernel passed its trial on {name}; try another `kernel`, `products` f32, a newer driver or `device` cpu")
}
