//! Several devices, refused allocations, lost devices and partial transfers.

use mixtrain_support::Error;

use super::*;
use crate::adapter::Language;
use crate::device::Buffer;
use crate::store::Store;

#[test]
#[ignore = "needs Vulkan"]
fn every_adapter_trains_twice_at_once() {
    let (_, _turn) = adapter();
    let fixture = Fixture::small();
    for (index, adapter) in adapters().iter().enumerate() {
        let gpus = [(); 2].map(|()| open(adapter));
        let [one, other] = gpus.each_ref().map(|gpu| gpu.device.open());
        assert!(adapter.index == index && one.adapter.index == index && !std::ptr::eq(one, other));
        let states = std::thread::scope(|scope| {
            let fixture = &fixture;
            [&gpus[0], &gpus[1], &gpus[1]]
                .map(|gpu| scope.spawn(move || fixture.trained(gpu, true, 3, 12)))
                .map(|run| run.join().unwrap())
        });
        assert!(states.iter().all(|state| *state == states[0] && state.weights != fixture.weights));
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_closed_device_is_used_again() {
    let (adapter, _turn) = adapter();
    let open = || std::ptr::from_ref(Gpu::open(&adapter, 0, KernelChoice::Auto, false).unwrap().device.open());
    let opened: std::collections::HashSet<_> = (0..20).map(|_| open()).collect();
    assert!(opened.len() < 5);
}

#[test]
#[ignore = "needs Vulkan"]
fn a_failed_allocation_shrinks_the_window() {
    let ([_, gpu], _turn) = gpus();
    let fixture = Fixture::small();
    assert_shrinks(&gpu, &fixture, |_| None);
    assert!(gpu.device.try_empty(1 << 40).is_none() && gpu.device.try_empty(1 << 10).is_some());
}

/// Training goes on as before when each buffer of more than ten sequences is left to `oversized`.
fn assert_shrinks(gpu: &Gpu, fixture: &Fixture, oversized: impl Fn(usize) -> Option<Buffer>) {
    let store = |most: usize| {
        let limit = most * fixture.corpus.tile_shape().appended_sequence_words();
        Store::new(&gpu.device, &fixture.corpus, 3, gpu.memory, &|words| {
            if words <= limit { gpu.device.try_empty(words) } else { oversized(words) }
        })
    };
    let mut shrunk = steps(gpu, fixture, 3);
    shrunk.store = store(10).unwrap();
    assert!((1..=10).contains(&shrunk.store.slots.count()));
    assert!(trained(shrunk, fixture, 3, 12) == trained(steps(gpu, fixture, 3), fixture, 3, 12));
    assert!(store(2).err().unwrap().to_string().contains("no memory for one batch"));
}

/// A software adapter's memory is the process's, so a limit on that makes the driver itself refuse. That
/// holds for lavapipe 22.3; 26.2 grants the memory, and crashes when it is used.
#[test]
#[ignore = "needs Vulkan"]
#[cfg(target_os = "linux")]
fn the_drivers_own_refusal_falls_back_to_streaming() {
    let (_, _turn) = adapter();
    let fixture = Fixture::small();
    if !is_alone("the_drivers_own_refusal") {
        return;
    }
    let software = adapters().into_iter().find(|adapter| adapter.software).expect("lavapipe is installed");
    let gpu = Gpu::open(&software, 1 << 30, KernelChoice::Fused, true).unwrap();
    // A device for SPIR-V allocates in another way. It gets no kernel, because lavapipe 22.3 crashes on those.
    let links = [&gpu.device, &Device::new(&software, Language::Spirv).unwrap()];
    assert_eq!(links.map(|device| device.open().client.name()), ["wgpu<wgsl>", "wgpu<spirv>"]);
    // The kernels are compiled, and all threads started, while there is room.
    assert_shrinks(&gpu, &fixture, |_| None);
    let is_sound = |device: &Device| device.read(&device.upload(&[1.5f32; 4]).unwrap(), 4).unwrap() == [1.5; 4];
    assert!(links.into_iter().all(is_sound));
    let words = 120 << 18;
    let limit = process_bytes("VmSize:") + (100 << 20);
    assert!(links.iter().all(|device| device.try_empty(words).is_some() && device.release().is_ok()));
    let arguments = [format!("--pid={}", std::process::id()), format!("--as={limit}")];
    assert!(std::process::Command::new("prlimit").args(arguments).status().unwrap().success());
    assert_shrinks(&gpu, &fixture, |_| gpu.device.try_empty(words));
    for device in links {
        assert!(
            matches!(device.empty(words), Err(Error::Device(cause)) if cause.contains("no memory")) && is_sound(device)
        );
    }
}

#[test]
#[ignore = "needs Vulkan"]
fn a_lost_device_is_an_error_and_harms_no_other() {
    let (adapter, _turn) = adapter();
    let fixture = Fixture::small();
    let gpu = open(&adapter);
    let bystander = open(&adapter);
    let schedule = fixture.schedule(3, 2);
    let mut steps = steps(&gpu, &fixture, 3);
    fixture.steps(&mut steps, &schedule, 0);
    let state = steps.state().unwrap();
    gpu.device.open().wgpu.destroy();
    let outcome = steps.backward(&[0, 1, 2], DROPOUT).and_then(|()| steps.descend(&schedule.update(0, 192)));
    let outcome = outcome.and_then(|()| steps.loss(true));
    assert!(matches!(outcome, Err(Error::Device(cause)) if cause.contains("failed or was lost")));
    // Only our callback knows the reason, and with it a step fails without waiting for the device.
    drop(gpu.device.open().wgpu.poll(wgpu::PollType::wait_indefinitely()));
    let faults =
        [steps.backward(&[0], DROPOUT).err(), steps.state().err(), gpu.scorer(&fixture.shape, &fixture.weights).err()];
    assert!(
        faults.iter().all(|fault| matches!(fault, Some(Error::Device(cause)) if cause.ends_with("lost: Destroyed"))),
        "{faults:?}"
    );
    drop((steps, gpu));
    assert!([bystander, open(&adapter)].iter().all(|gpu| fixture.trained(gpu, true, 3, 2) == state));
}

#[test]
#[ignore = "needs Vulkan"]
fn writing_part_of_a_buffer_uploads_that_part() {
    let ([Gpu { device, .. }, _], _turn) = gpus();
    let mut expected = vec![1.0f32; 4096];
    let buffer = device.upload(&expected).unwrap();
    device.traffic.uploaded_bytes.store(0, Relaxed);
    for start in [0, 1001] {
        device.write(&buffer, start, vec![2.0f32.to_bits(); 3]);
        expected[start..start + 3].fill(2.0);
    }
    assert_eq!(device.traffic.uploaded_bytes.load(Relaxed), 24);
    assert!(device.read(&buffer, 4096).unwrap() == expected && device.read(&buffer, 5).unwrap() == expected[..5]);
}

#[test]
#[ignore = "needs Vulkan"]
fn the_budget_is_the_adapters_unless_less_is_wanted() {
    let ([Gpu { device, .. }, _], _turn) = gpus();
    let free = device.open().adapter.free_memory.expect("Vulkan reports its heaps");
    assert!((free / 4..free).contains(&device.budget(u64::MAX)) && device.budget(1 << 60) < free + free / 16);
    assert_eq!(device.budget(1 << 20), 1 << 20);
}
