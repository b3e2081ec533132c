//! A matrix of 8-bit weights, times inputs of 16 bits. `header/integer.h` is the C twin.
//!
//! ```text
//! pairs   u32 [inputs / 2]                      of each 16 inputs, input i in the low half and i + 8 in the high
//! words   i16 [outputs / 16, inputs / 2, 8, 2]  for a pair, and output j of each 16: a word for either input
//! ```
//!
//! A word holds two weights: that of output j + 8 in its high byte, and that of output j, plus 128, in its low byte.
//! One multiply-add of the whole words and one of their high bytes then give both outputs' sums, with no unpacking.
//! Sums wrap around at 32 bits, so their order changes nothing.

use crate::spec::shape::Matrix;
use crate::vector::isa::Isa;
use crate::vector::lanes::{LANES, padded, stop_loop_vectoriser};
use crate::vector::math::{ROUNDER, clamp};

const HALF: usize = LANES / 2;
/// An input is quantised to 256 steps per unit and clamped, so that a sum of a thousand products fits 31 bits.
const INPUT_STEPS: f32 = 256.0;
const MOST_STEPS: f32 = 16383.0;

/// The words of one pair of inputs and 16 outputs.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
struct Words([i16; LANES]);

/// The sums of 16 outputs' whole words, and of their high bytes.
type Sums = [[i32; HALF]; 2];

pub struct IntegerMatrix {
    words: Vec<Words>,
    /// For each output, the factor from its integer sum to a float.
    units: Vec<f32>,
    biases: Vec<f32>,
    pairs: Vec<u32>,
    #[cfg(target_arch = "x86_64")]
    avx2: Option<pulp::x86::V3>,
}

#[inline(always)]
fn plain_sums(words: &[Words], pairs: &[u32]) -> Sums {
    let [mut whole, mut high] = [[0i32; HALF]; 2];
    for (Words(words), &pair) in words.iter().zip(pairs) {
        let inputs = [pair as i16, (pair >> 16) as i16].map(i32::from);
        let product = |own: [i16; 2]| i32::from(own[0]) * inputs[0] + i32::from(own[1]) * inputs[1];
        for (output, &own) in words.as_chunks().0.iter().enumerate() {
            whole[output] = whole[output].wrapping_add(product(own));
            high[output] = high[output].wrapping_add(product([own[0] >> 8, own[1] >> 8]));
        }
    }
    [whole, high]
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn avx2_sums(simd: pulp::x86::V3, words: &[Words], pairs: &[u32]) -> Sums {
    let [mut whole, mut high] = [simd.avx._mm256_setzero_si256(); 2];
    for (words, pairs) in words.as_chunks::<HALF>().0.iter().zip(pairs.as_chunks::<HALF>().0) {
        for at in 0..HALF {
            let own = pulp::cast(words[at].0);
            let inputs = simd.avx._mm256_set1_epi32(pairs[at] as i32);
            let high_bytes = simd.avx2._mm256_srai_epi16::<8>(own);
            whole = simd.avx2._mm256_add_epi32(whole, simd.avx2._mm256_madd_epi16(own, inputs));
            high = simd.avx2._mm256_add_epi32(high, simd.avx2._mm256_madd_epi16(high_bytes, inputs));
        }
    }
    [pulp::cast(whole), pulp::cast(high)]
}

impl IntegerMatrix {
    /// From the stored levels, row-major and without padding, each output's scale, and the flat weights' biases.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn new(matrix: &Matrix, levels: &[i8], scales: &[f32], flat: &[f32], isa: Isa) -> Self {
        let pairs = padded(matrix.inputs) / 2;
        let mut words = vec![Words([128; LANES]); matrix.cols / LANES * pairs];
        let mut units = vec![0.0; matrix.cols];
        for (at, &level) in levels.iter().enumerate() {
            let input = at / scales.len();
            let output = at % scales.len();
            let col = output / matrix.units * matrix.hidden() + output % matrix.units;
            let Words(own) = &mut words[col / LANES * pairs + input / LANES * HALF + input % HALF];
            own[col % HALF * 2 + input / HALF % 2] += i16::from(level) * if col % LANES < HALF { 1 } else { 256 };
            units[col] = scales[output] / INPUT_STEPS;
        }
        Self {
            words,
            units,
            biases: flat[matrix.span()][matrix.bias_row * matrix.cols..][..matrix.cols].to_vec(),
            pairs: vec![0; pairs],
            #[cfg(target_arch = "x86_64")]
            avx2: pulp::x86::V3::try_new().filter(|_| isa.name() != "scalar"),
        }
    }

    /// Rounds the inputs into `pairs`, and returns their sum.
    #[inline(always)]
    fn quantise(&mut self, inputs: &[f32]) -> i32 {
        let mut totals = [0; HALF];
        for (pairs, inputs) in self.pairs.as_chunks_mut::<HALF>().0.iter_mut().zip(inputs.as_chunks::<LANES>().0) {
            let steps = |at: usize| (clamp(inputs[at] * INPUT_STEPS, MOST_STEPS) + ROUNDER).to_bits() as i16;
            for at in 0..HALF {
                pairs[at] = u32::from(steps(at) as u16) | u32::from(steps(at + HALF) as u16) << 16;
                totals[at] += i32::from(steps(at)) + i32::from(steps(at + HALF));
            }
            stop_loop_vectoriser();
        }
        totals.iter().sum()
    }

    #[inline(always)]
    fn sums(&self, block: usize) -> Sums {
        let words = &self.words[block * self.pairs.len()..][..self.pairs.len()];
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = self.avx2 {
            return avx2_sums(simd, words, &self.pairs);
        }
        plain_sums(words, &self.pairs)
    }

    /// Writes each output's bias plus its weighted sum of `inputs`, which go on to a whole vector.
    #[inline(always)]
    pub fn forward(&mut self, inputs: &[f32], out: &mut [f32]) {
        let offset = self.quantise(inputs).wrapping_mul(128);
        let own = self.units.as_chunks::<LANES>().0.iter().zip(self.biases.as_chunks::<LANES>().0);
        for (block, (out, (units, biases))) in out.as_chunks_mut::<LANES>().0.iter_mut().zip(own).enumerate() {
            let [whole, high] = self.sums(block);
            for at in 0..HALF {
                let low = whole[at].wrapping_sub(high[at] << 8).wrapping_sub(offset);
                out[at] = low as f32 * units[at] + biases[at];
                out[at + HALF] = high[at] as f32 * units[at + HALF] + biases[at + HALF];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_weights_and_inputs_give_the_exact_sums() {
        let matrix = Matrix { inputs: 37, bias_row: 37, parts: 3, units: 7, rows: 48, cols: 48, ..Matrix::default() };
        let levels: Vec<i8> = (0..37 * 21).map(|at| [127, -127, 0, 1, -1, 127, -64, -127][at * at % 11 % 8]).collect();
        let inputs: Vec<f32> = (0..48).map(|at| [1e9, -1e9, 0.25, -3.0, 1e9][at % 5]).collect();
        for isa in Isa::available() {
            let mut out = [0.0; 48];
            IntegerMatrix::new(&matrix, &levels, &[256.0; 21], &[0.0; 48 * 48], isa).forward(&inputs, &mut out);
            for output in 0..21 {
                let steps = |input: usize| clamp(256.0 * inputs[input], MOST_STEPS) as i32;
                let exact: i32 = (0..37).map(|input| steps(input) * i32::from(levels[21 * input + output])).sum();
                assert_eq!(out[output / 7 * 16 + output % 7], exact as f32, "{}", isa.name());
            }
        }
    }
}
