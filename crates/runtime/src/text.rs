//! What a decoder knows of the text: its finished bytes and the finished bits of the current one.

use crate::features::Atom;

/// Folds `value` into a context's hash.
#[inline(always)]
pub fn mix(hash: u32, value: u32) -> u32 {
    let mixed = (hash ^ value).wrapping_add(0x3c6e_f372).wrapping_mul(0x9e37_79b1);
    mixed ^ mixed >> 15
}

#[derive(Clone, Copy, Debug)]
pub struct Text {
    /// The value of each [`Atom`].
    atoms: [u32; 5],
    /// The current byte's finished bits, under a leading 1.
    pub partial: u8,
}

impl Text {
    pub const START: Self = Self { atoms: [0; 5], partial: 1 };

    #[inline(always)]
    pub fn atom(&self, atom: Atom) -> u32 {
        self.atoms[atom as usize]
    }

    /// The finished bits of the current half byte, under a leading 1.
    #[inline(always)]
    pub fn half_byte(&self) -> usize {
        let lead = 1 << (self.partial.ilog2() % 4);
        lead | usize::from(self.partial) & (lead - 1)
    }

    /// Takes in a bit, and returns the byte if the bit finishes one.
    #[inline(always)]
    pub fn push(&mut self, bit: bool) -> Option<u8> {
        let (finished, byte) = (self.partial >= 128, self.partial << 1 | u8::from(bit));
        self.partial = if finished { 1 } else { byte };
        if finished {
            let [byte1, byte2, _, word, previous] = self.atoms;
            // cmix's dictionary lowers the case of words, and spells common ones in bytes over 127.
            let is_letter = byte.is_ascii_lowercase() || byte >= 128;
            let [word, previous] = match word {
                _ if is_letter => [mix(word, byte.into()), previous],
                0 => [0, previous],
                _ => [0, word],
            };
            self.atoms = [byte.into(), byte1, byte2, word, previous];
        }
        finished.then_some(byte)
    }
}
