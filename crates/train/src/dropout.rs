//! Dropout masks as a hash of the step and the unit's position, so that every device and thread
//! count drops the same units.

/// One step's dropout.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dropout {
    /// Differs from step to step.
    pub key: u32,
    /// The share of units dropped.
    pub rate: f32,
}

impl Dropout {
    /// The hash's two multipliers.
    pub const MIX: [u32; 2] = [0x9e37_79b1, 0x85eb_ca6b];

    /// A unit is dropped when its hash is below this.
    pub fn threshold(&self) -> u32 {
        (f64::from(self.rate) * 4_294_967_296.0) as u32
    }

    /// What a kept unit is multiplied by.
    pub fn gain(&self) -> f32 {
        1.0 / (1.0 - self.rate)
    }

    /// Whether a unit is kept. The first layer's units count along the rows of the batch's tiles, padding included.
    #[inline(always)]
    pub fn keeps(key: u32, threshold: u32, unit: u32) -> bool {
        let hash = unit.wrapping_add(key).wrapping_mul(Self::MIX[0]);
        (hash ^ hash >> 15).wrapping_mul(Self::MIX[1]) >= threshold
    }
}
