//! An open adapter, and the handling of its errors.
//!
//! wgpu reports a fault through a callback, and CubeCL's own callback panics on the device's thread. Our callbacks
//! replace it, so that a refused allocation can be retried at a smaller size, and any other fault becomes an
//! [`Error::Device`].

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use burn::cubecl::prelude::Client;
use burn::tensor::{Device, Tensor};
use burn_wgpu::CubeBackend;
use mixtrain_support::{Error, Result};

use crate::adapter::{Adapter, Language};

/// How often a waiting thread checks whether the device has been lost.
pub(crate) const FAULT_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A submission costs the host as much as a few dispatches. A longer one could outlast a slow card's watchdog.
const SUBMITTED_DISPATCHES: usize = 64;

/// CubeCL never closes a device, so one that is no longer in use is kept for the next caller.
static IDLE: Mutex<Vec<&'static Open>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a caught panic said.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic without a message")
}

#[derive(Default)]
struct Faults {
    /// What the driver said when it lost the device.
    lost: OnceLock<String>,
    /// The first other fault. No result after it can be trusted.
    failed: OnceLock<String>,
    /// During [`Open::try_allocate`], whether the driver has refused the allocation.
    refused: Mutex<Option<bool>>,
}

impl Faults {
    fn note(&self, error: &wgpu::Error) {
        match (error, &mut *lock(&self.refused)) {
            (wgpu::Error::OutOfMemory { .. }, Some(refused)) => *refused = true,
            _ => drop(self.failed.set(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))),
        }
    }

    fn cause(&self) -> Option<&String> {
        self.lost.get().or(self.failed.get())
    }
}

/// A wgpu device that is registered with burn.
pub struct Open {
    /// What it was opened on.
    pub adapter: Adapter,
    language: Language,
    /// The device as burn knows it.
    pub device: Device,
    pub(crate) client: Client,
    /// The device as wgpu knows it.
    pub wgpu: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    faults: Arc<Faults>,
    /// Allocations take turns, so that each refusal is put down to the right one.
    allocating: Mutex<()>,
}

impl Open {
    fn new(adapter: &Adapter, language: Language) -> Result<Self> {
        let setup = adapter.setup(language).map_err(Error::invalid)?;
        let wgpu = setup.device.clone();
        let faults = Arc::new(Faults::default());
        let queue = setup.queue.clone();
        let device =
            Device::wgpu_options().tasks_max(SUBMITTED_DISPATCHES).setup(setup).init().map_err(Error::invalid)?;
        // A device has one callback of each kind, and CubeCL sets its own in `init`, so ours must be set afterwards.
        let lost = Arc::clone(&faults);
        let failed = Arc::clone(&faults);
        wgpu.set_device_lost_callback(move |reason, message| {
            drop(lost.lost.set(format!("{reason:?} {message}").trim_end().to_owned()));
        });
        wgpu.on_uncaptured_error(Arc::new(move |error| failed.note(&error)));
        let tensor = Tensor::<1>::empty([1], &device).try_into_primitive::<CubeBackend>();
        let client = tensor.map_err(|error| Error::Invalid(format!("{error:?}")))?.client;
        Ok(Self { adapter: adapter.clone(), language, device, client, wgpu, queue, faults, allocating: Mutex::new(()) })
    }

    /// The error for `cause`, or for the fault that lies behind it.
    pub fn failure(&self, cause: impl Display) -> Error {
        let cause = self.faults.cause().cloned().unwrap_or_else(|| cause.to_string());
        Error::Device(format!("the device {} failed or was lost: {cause}", self.adapter.name))
    }

    /// Returns an error if the device has failed or been lost.
    pub fn check(&self) -> Result<()> {
        self.faults.cause().map_or(Ok(()), |cause| Err(self.failure(cause)))
    }

    /// Runs `work` unless the device has failed. wgpu panics in some calls on a lost device, and that becomes an error.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let outcome =
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(self.failure(panic_message(&*panic))));
        self.check().and(outcome)
    }

    /// What `allocate` gives, unless the driver had no memory for it.
    pub fn try_allocate<T>(&self, allocate: impl FnOnce() -> Option<T>) -> Option<T> {
        let _turn = lock(&self.allocating);
        *lock(&self.faults.refused) = Some(false);
        let allocated = allocate();
        let refused = lock(&self.faults.refused).take();
        allocated.filter(|_| refused == Some(false))
    }

    /// Blocks on `future`, and gives up if the device is lost, since it would then never complete.
    pub fn wait<T, E: Display>(&self, future: impl Future<Output = Result<T, E>>) -> Result<T> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let mut future = std::pin::pin!(future);
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
            self.check()?;
            match polled {
                Poll::Ready(outcome) => return outcome.map_err(|error| self.failure(error)),
                Poll::Pending => thread::park_timeout(FAULT_CHECK_INTERVAL),
            }
        }
    }
}

/// Exclusive use of a device, which is kept for reuse when this is dropped.
pub struct Connection(pub &'static Open);

impl Connection {
    /// A device of its own on `adapter`.
    pub fn new(adapter: &Adapter, language: Language) -> Result<Self> {
        let is_same = |open: &mut &Open| {
            (open.adapter.index, &open.adapter.name, open.language) == (adapter.index, &adapter.name, language)
        };
        if let Some(open) = lock(&IDLE).extract_if(.., is_same).find(|open| open.check().is_ok()) {
            return Ok(Self(open));
        }
        let refusal = |cause| Error::Invalid(format!("the adapter {} cannot be opened: {cause}", adapter.name));
        Ok(Self(Box::leak(Box::new(Open::new(adapter, language).map_err(refusal)?))))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Self(open) = *self;
        if open.guard(|| open.client.memory_cleanup().map_err(|error| open.failure(error))).is_ok() {
            lock(&IDLE).push(open);
        }
    }
}
