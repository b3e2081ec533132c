//! The running means, side by side in one vector.

use crate::lanes;
use crate::spec::{Mean, Source};
use crate::vector::lanes::Lanes;
use crate::vector::math::flush_subnormal;

/// The update rule of each running mean. Lanes without a mean stay at 0.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Means {
    rates: Lanes,
    gains: Lanes,
    /// For cost, surprise and miss, a 1 in each lane that follows it.
    sources: [Lanes; 3],
}

impl Means {
    /// A lane for each of `means`.
    pub fn new(means: &[Mean]) -> Self {
        let of = |value: &dyn Fn(&Mean) -> f32| lanes!(|i| means.get(i).map_or(0.0, value));
        let sources =
            [Source::Cost, Source::Surprise, Source::Miss].map(|own| of(&|mean| f32::from(mean.source == own)));
        Self { rates: of(&|mean| mean.rate), gains: of(&|mean| mean.gain), sources }
    }

    /// The inputs for some running values, before they are squashed.
    #[inline(always)]
    pub fn scaled(&self, values: Lanes) -> Lanes {
        lanes!(|i| self.gains[i] * values[i])
    }

    /// The running values after one more row.
    #[inline(always)]
    pub fn after(&self, values: Lanes, cost: f32, surprise: f32, miss: f32) -> Lanes {
        let [is_cost, is_surprise, is_miss] = &self.sources;
        let next = lanes!(|i| is_cost[i] * cost + is_surprise[i] * surprise + is_miss[i] * miss);
        lanes!(|i| flush_subnormal(values[i] + self.rates[i] * (next[i] - values[i])))
    }
}
