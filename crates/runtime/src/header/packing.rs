//! Rounded weights as the header holds them: arithmetically coded, so that they take their entropy whatever packs the
//! program. `header/unpack.h` decodes them.
//!
//! Each level is coded as its difference from the same weight's in the set before, a bit at a time. A bit's
//! probability comes from adaptive counts, in the context of the higher bits and the recent differences' mean size.

use crate::spec::WeightBits;

/// A pair of tallies is halved when its sum reaches this, so that the coder adapts to each layer's distribution.
const MOST_TALLY: u32 = 2048;
const SIZE_CLASSES: usize = 4;

/// Arithmetically codes some sets of levels, which are all of one length.
pub fn pack(sets: &[Vec<i8>], bits: WeightBits) -> Vec<u8> {
    let bits = bits.get();
    let mut tallies = vec![[[1u32; 2]; 256]; SIZE_CLASSES];
    let mut code = Vec::new();
    let [mut low, mut high] = [0, u32::MAX];
    // About eight times the mean size of the latest differences.
    let mut size = 0u32;
    for (at, set) in sets.iter().enumerate() {
        for (index, &level) in set.iter().enumerate() {
            let before = at.checked_sub(1).map_or(0, |earlier| sets[earlier][index]);
            let symbol = (i32::from(level) - i32::from(before) + (1 << (bits - 1))) as u32 & ((1 << bits) - 1);
            let class = &mut tallies[(((2 * size) >> bits) as usize).min(SIZE_CLASSES - 1)];
            for place in (0..bits).rev() {
                let tally = &mut class[((symbol | 1 << bits) >> (place + 1)) as usize];
                let bit = symbol >> place & 1;
                let middle = low + (high - low) / (tally[0] + tally[1]) * tally[0];
                [low, high] = if bit == 0 { [low, middle] } else { [middle + 1, high] };
                tally[bit as usize] += 2;
                if tally[0] + tally[1] >= MOST_TALLY {
                    *tally = tally.map(|own| own / 2 + 1);
                }
                while (low ^ high) >> 24 == 0 {
                    code.push((low >> 24) as u8);
                    low <<= 8;
                    high = high << 8 | 255;
                }
            }
            size = size - size / 8 + symbol.abs_diff(1 << (bits - 1));
        }
    }
    code.extend(low.to_be_bytes());
    code
}

/// Estimates an array's compressed size, as the order-0 entropy of each byte position of its elements.
pub fn entropy_bytes(elements: &[i64], element_bytes: usize) -> usize {
    let bits = |byte: usize| {
        let mut tallies = [0.0; 256];
        elements.iter().for_each(|element| tallies[usize::from(element.to_le_bytes()[byte])] += 1.0);
        let seen = tallies.into_iter().filter(|&tally| tally > 0.0);
        seen.map(|tally: f64| tally * (elements.len() as f64 / tally).log2()).sum::<f64>()
    };
    ((0..element_bytes).map(bits).sum::<f64>() / 8.0).ceil() as usize
}
