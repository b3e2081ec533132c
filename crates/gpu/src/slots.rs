//! Which sequences the device holds, and which are evicted for others.

const NONE: u32 = u32::MAX;

/// A sequence's slot, and its place in a window.
pub type Move = [u32; 2];

/// How to put a window together. Its uploads may overwrite slots that `held` reads, so those moves come first.
#[derive(Debug, Default)]
pub struct Placement {
    pub held: Vec<Move>,
    /// A slot, and the sequence that it gets.
    pub uploads: Vec<[u32; 2]>,
    pub fresh: Vec<Move>,
}

pub struct Slots {
    sequence_in: Vec<u32>,
    slot_of: Vec<u32>,
    /// The slots from this index on are a ring buffer for uploads. Earlier slots keep their sequences.
    ring_start: usize,
    next: usize,
}

impl Slots {
    /// `count` slots, which hold the first of the corpus's `sequences`.
    pub fn new(count: usize, sequences: usize) -> Self {
        let sequence_in: Vec<u32> = (0..count as u32).collect();
        let mut slot_of = sequence_in.clone();
        slot_of.resize(sequences, NONE);
        Self { sequence_in, slot_of, ring_start: 0, next: 0 }
    }

    pub fn count(&self) -> usize {
        self.sequence_in.len()
    }

    pub fn holds_all(&self) -> bool {
        self.count() == self.slot_of.len()
    }

    /// If `order` repeats sequences, all slots form the ring, so that the latest uploads stay. Otherwise no sequence is
    /// more useful than another, and the ring is only one window long.
    pub fn prepare_for(&mut self, order: &[u32], window: usize) {
        if !self.holds_all() {
            let mut seen = vec![false; self.slot_of.len()];
            let has_repeats = order.iter().any(|&id| std::mem::replace(&mut seen[id as usize], true));
            self.ring_start = if has_repeats { 0 } else { self.count() - window };
            self.next = self.next.max(self.ring_start);
        }
    }

    /// Finds a slot for each sequence of a window.
    pub fn place(&mut self, ids: &[u32]) -> Placement {
        let mut placement = Placement::default();
        let mut missing = Vec::new();
        for (place, &id) in (0..).zip(ids) {
            match self.slot_of[id as usize] {
                NONE => missing.push((place, id)),
                slot => placement.held.push([slot, place]),
            }
        }
        for (place, id) in missing {
            if self.slot_of[id as usize] == NONE {
                let evicted = std::mem::replace(&mut self.sequence_in[self.next], id);
                self.slot_of[evicted as usize] = NONE;
                self.slot_of[id as usize] = self.next as u32;
                placement.uploads.push([self.next as u32, id]);
                self.next = if self.next + 1 == self.count() { self.ring_start } else { self.next + 1 };
            }
            placement.fresh.push([self.slot_of[id as usize], place]);
        }
        placement
    }
}

#[cfg(test)]
mod tests {
    use mixtrain_train::config::Train;
    use mixtrain_train::schedule::Schedule;

    use super::*;

    /// The uploads of four epochs over 1,000 sequences with 300 slots. Every window must come out as it was asked for.
    fn uploads(window_passes: usize) -> usize {
        let train = Train { epochs: 4, batch_rows: Some(10), window_rows: 250, window_passes, ..Train::default() };
        let schedule = Schedule::new(&train, 1000, 1);
        let mut slots = Slots::new(300, 1000);
        let mut device: Vec<u32> = (0..300).collect();
        let mut count = 0;
        for epoch in 0..4 {
            let order = schedule.order(epoch * schedule.epoch_steps);
            slots.prepare_for(&order, 30);
            for ids in order.chunks(30) {
                let Placement { held, uploads, fresh } = slots.place(ids);
                let mut window = vec![NONE; ids.len()];
                held.iter().for_each(|&[slot, place]| window[place as usize] = device[slot as usize]);
                uploads.iter().for_each(|&[slot, id]| device[slot as usize] = id);
                fresh.iter().for_each(|&[slot, place]| window[place as usize] = device[slot as usize]);
                assert_eq!(window, ids);
                count += uploads.len();
            }
        }
        count
    }

    #[test]
    fn a_shuffled_order_uploads_only_what_does_not_stay() {
        assert!((4 * 700..=4 * 730).contains(&uploads(1)), "{}", uploads(1));
    }

    #[test]
    fn a_window_goes_up_once_for_all_its_passes() {
        assert!((700..=1000).contains(&uploads(4)), "{}", uploads(4));
    }
}
