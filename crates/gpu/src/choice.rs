//! Choosing a run's kernels: their precision, and whether their stages are fused.

use mixtrain_cpu::Cpu;
use mixtrain_runtime::vector::isa::Isa;
use mixtrain_support::{Error, Result, ensure};
use mixtrain_train::engine::{KernelChoice, Trainer};
use mixtrain_train::trial::{Trial, TrialResults};

use crate::device::Device;
use crate::measure::Timing;
use crate::pass::Pass;
use crate::plan::DispatchPlan;
use crate::steps::Steps;

/// Fails unless the kernels of `pass` run, and agree with the CPU's `expected` results.
fn check(pass: Pass, trial: &Trial, expected: &TrialResults) -> Result<Pass> {
    let mut steps = Steps::new(pass, trial.shape, trial.corpus, &trial.start, 0)?;
    let errors = trial.errors(&trial.run(&mut steps)?, expected);
    ensure!(errors.are_rounding(steps.products()), "it disagrees with the CPU: {errors}");
    // The run is not to report the trial's loss.
    steps.loss(true)?;
    Ok(steps.pass)
}

/// The quicker of a device's kernels that pass the trial, if any does.
fn best_on(device: &Device, trial: &Trial, expected: &TrialResults, kernels: KernelChoice) -> Result<Option<Pass>> {
    let plan = DispatchPlan::training(trial.shape, device.fragment)?;
    let candidates = match kernels {
        KernelChoice::Auto => vec![device.prefers_fused(&plan), !device.prefers_fused(&plan)],
        named => vec![named == KernelChoice::Fused],
    };
    let mut correct = Vec::new();
    for is_fused in candidates {
        let pass = Pass::new(device, plan, is_fused, trial.whole_batch.len())?;
        let name = format!("`kernel` {} in {}", pass.name(), pass.products());
        match check(pass, trial, expected) {
            Ok(pass) if device.is_software => return Ok(Some(pass)),
            Ok(pass) => correct.push(pass),
            // A driver may reject a kernel and leave the device usable.
            Err(why) => device.open().check().map(|()| tracing::warn!("doing without {name}: {why}"))?,
        }
    }
    if let [one, other] = &correct[..] {
        let timing = Timing::new(trial.shape, trial.corpus, &trial.start.weights, one)?;
        let slower = usize::from(timing.pass(one)? <= timing.pass(other)?);
        correct.remove(slower);
    }
    Ok(correct.pop())
}

/// The pass for the trial's whole batch: on the `half` device if that works, and otherwise in f32 on the `portable` one.
/// Timing never decides the precision, so a run can be repeated.
pub fn choose(half: Option<&Device>, portable: &Device, trial: &Trial, kernels: KernelChoice) -> Result<Pass> {
    let expected = trial.run_on(&Cpu::exact(Isa::best()))?;
    let attempt = |device: &Device| device.open().guard(|| best_on(device, trial, &expected, kernels));
    match half.map(attempt) {
        Some(Ok(Some(pass))) => return Ok(pass),
        Some(Err(why)) => tracing::warn!("doing without f16: {why}"),
        _ => {}
    }
    let name = &portable.open().adapter.name;
    let cure = "try another `kernel`, a newer driver or `device` cpu";
    attempt(portable)?.ok_or_else(|| Error::Invalid(format!("no kernel passed its trial on {name}; {cure}")))
}
