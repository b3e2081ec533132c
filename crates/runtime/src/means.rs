//! The running means, in whole vectors: those of each rate of merit, then those kept once a row.

use crate::features::{Mean, Source};
use crate::lanes;
use crate::lanes::{Lanes, load, store};
use crate::layout::{LANES, Layout};
use crate::math::squash;
use crate::row::{Outcome, follow};

/// Up to a vector of running values.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Group {
    values: Lanes,
    rates: Lanes,
    gains: Lanes,
    /// For cost, surprise and miss, a 1 in each lane that follows it.
    sources: [Lanes; 3],
    /// The first expert, in a group of merit.
    expert: Option<usize>,
    /// Lanes in use.
    len: usize,
}

impl Group {
    fn new(means: &[Mean], expert: Option<usize>) -> Self {
        let of = |value: &dyn Fn(&Mean) -> f32| lanes!(|i| means.get(i).map_or(0.0, value));
        let sources =
            [Source::Cost, Source::Surprise, Source::Miss].map(|own| of(&|mean| f32::from(mean.source == own)));
        Self {
            values: [0.0; LANES],
            rates: of(&|mean| mean.rate),
            gains: of(&|mean| mean.gain),
            sources,
            expert,
            len: means.len(),
        }
    }

    #[inline(always)]
    fn write(&self, inputs: &mut [f32], at: usize) {
        store(inputs, at, lanes!(|i| squash(self.gains[i] * self.values[i])));
    }

    #[inline(always)]
    fn learn(&mut self, leads: &[f32], &Outcome { error, miss, cost, surprise }: &Outcome) {
        let [is_cost, is_surprise, is_miss] = &self.sources;
        let next = match self.expert {
            Some(first) => {
                let leads = load(leads, first);
                lanes!(|i| error * leads[i])
            }
            None => lanes!(|i| is_cost[i] * cost + is_surprise[i] * surprise + is_miss[i] * miss),
        };
        self.values = lanes!(|i| follow(self.values[i], next[i], self.rates[i]));
    }
}

/// All the running means of a stream.
pub struct Means(Vec<Group>);

impl Means {
    pub fn new(layout: &Layout) -> Self {
        let ((per_expert, per_row), experts) = (layout.split_means(), layout.experts.len());
        let merit = per_expert.iter().flat_map(|&mean| {
            (0..experts)
                .step_by(LANES)
                .map(move |first| Group::new(&vec![mean; LANES.min(experts - first)], Some(first)))
        });
        Self(merit.chain(per_row.chunks(LANES).map(|means| Group::new(means, None))).collect())
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(|group| group.values = [0.0; LANES]);
    }

    /// The values, in the order of the inputs.
    pub fn values(&self) -> impl Iterator<Item = f32> {
        self.0.iter().flat_map(|group| group.values[..group.len].iter().copied())
    }

    /// Writes the inputs from `at` on, and may overwrite a vector's worth after them.
    #[inline(always)]
    pub fn write(&self, inputs: &mut [f32], mut at: usize) {
        for group in &self.0 {
            group.write(inputs, at);
            at += group.len;
        }
    }

    /// Takes in a row. `leads` is whole vectors long.
    #[inline(always)]
    pub fn learn(&mut self, leads: &[f32], outcome: &Outcome) {
        for group in &mut self.0 {
            group.learn(leads, outcome);
        }
    }
}
