//! Steps that wait on the host until a schedule's worth of them can be replayed.
//!
//! Launching a kernel costs the host more than a small step costs a card. So each distinct [`Work`] is launched once, while
//! CubeCL records it as a graph, and from then on that is replayed. What differs between steps is uploaded as a
//! [schedule](crate::kernels::schedule).

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use burn::cubecl::client::Graph;
use mixtrain_runtime::spec::WeightBits;
use mixtrain_support::Result;
use mixtrain_train::optimizer::Update;

use crate::device::{Buffer, Device};
use crate::kernels::schedule::{Entry, SCHEDULE_LEN};
use crate::pass::Chunk;

/// The launches that go with one entry of the schedule, in their order.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Work {
    pub rounding: Option<WeightBits>,
    pub chunk: Option<Chunk>,
    /// `None` unless the optimiser takes a step, and then whether that refreshes its bases.
    pub refresh: Option<bool>,
}

/// An update's values in an entry.
pub fn update_values(update: &Update) -> [f32; 8] {
    let &Update { gradient_scale, clip, rate, weight_decay, betas, corrections, .. } = update;
    [gradient_scale, clip, rate, weight_decay, betas[0], betas[1], corrections[0], corrections[1]]
}

/// Uploads a schedule, with its counter at zero.
pub fn write_schedule(device: &Device, schedule: &Buffer, entries: &[Entry]) {
    device.write(schedule, 0, [&[0], bytemuck::cast_slice(entries)].concat());
}

pub struct Queue {
    /// The first has no pass. It may have the update that follows the last schedule's last pass.
    waiting: Vec<(Work, Entry)>,
    /// Each is of one work, repeated a power of two times, since a replay also wakes CubeCL's thread.
    graphs: HashMap<(Work, usize), Graph>,
}

impl Queue {
    pub fn new() -> Self {
        Self { waiting: vec![Default::default()], graphs: HashMap::new() }
    }

    pub fn has_room_for_pass(&self) -> bool {
        self.waiting.len() < SCHEDULE_LEN
    }

    pub fn has_room_for_update(&self) -> bool {
        self.waiting.last().is_some_and(|(work, _)| work.refresh.is_none())
    }

    pub fn push_pass(&mut self, rounding: Option<WeightBits>, chunk: Chunk, entry: Entry) {
        self.waiting.push((Work { rounding, chunk: Some(chunk), refresh: None }, entry));
    }

    pub fn push_update(&mut self, update: &Update) {
        assert!(self.has_room_for_update());
        let (work, entry) = self.waiting.last_mut().expect("the first entry is always there");
        work.refresh = Some(update.refresh);
        entry.update = update_values(update);
    }

    /// Submits all that waits. `launch` must always give one [`Work`] the same launches, on buffers that outlive the queue.
    pub fn submit(&mut self, device: &Device, schedule: &Buffer, launch: impl Fn(Work)) -> Result<()> {
        let waiting = std::mem::replace(&mut self.waiting, vec![Default::default()]);
        let (mut all_work, entries): (Vec<Work>, Vec<Entry>) = waiting.into_iter().unzip();
        // Only the first can be empty. Its entry stays, since a pass reads the one after the counter's.
        all_work.retain(|work| *work != Work::default());
        if all_work.is_empty() {
            return Ok(());
        }
        write_schedule(device, schedule, &entries);
        let client = &device.open().client;
        let failure = |error| device.open().failure(error);
        let mut rest = &all_work[..];
        while let Some(&work) = rest.first() {
            let repeats = 1 << rest.iter().take_while(|&&other| other == work).count().ilog2();
            rest = &rest[repeats..];
            let graph = match self.graphs.entry((work, repeats)) {
                Occupied(known) => known.into_mut(),
                Vacant(new) => {
                    client.graph_prepare().and_then(|()| client.start_capture()).map_err(failure)?;
                    (0..repeats).for_each(|_| launch(work));
                    new.insert(client.stop_capture().map_err(failure)?)
                }
            };
            // SAFETY: the buffers outlive the queue, and only this thread's work uses them.
            unsafe { graph.replay() }.map_err(failure)?;
        }
        device.flush()
    }
}
