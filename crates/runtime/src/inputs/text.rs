//! What a decoder knows of the text: its finished bytes and the finished bits of the current one.

use crate::spec::Atom;

/// Folds `value` into a context's hash.
#[inline(always)]
pub fn mix(hash: u32, value: u32) -> u32 {
    let mixed = (hash ^ value).wrapping_add(0x3c6e_f372).wrapping_mul(0x9e37_79b1);
    mixed ^ mixed >> 15
}

/// The latest bytes and words, as contexts read them.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    /// The value of each [`Atom`].
    atoms: [u32; Atom::COUNT],
    letters: [u32; 8],
    /// The current byte's finished bits, under a leading 1.
    pub partial: u8,
}

impl Text {
    /// Before any text. `letters` has a bit for each byte that words are made of.
    pub fn new(letters: [u32; 8]) -> Self {
        Self { atoms: [0; Atom::COUNT], letters, partial: 1 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.letters);
    }

    /// Starts afresh, with `bytes` as the text so far.
    pub fn restart(&mut self, bytes: &[u8]) {
        self.clear();
        for byte in bytes {
            for place in (0..8).rev() {
                self.push(byte >> place & 1 == 1);
            }
        }
    }

    #[inline(always)]
    pub fn atom(&self, atom: Atom) -> u32 {
        self.atoms[atom as usize]
    }

    #[inline(always)]
    pub fn last_byte(&self) -> u8 {
        self.atom(Atom::Byte1) as u8
    }

    /// The finished bits of the current half byte, under a leading 1.
    #[inline(always)]
    pub fn half_byte(&self) -> usize {
        let lead = 1 << (self.partial.ilog2() % 4);
        lead | usize::from(self.partial) & (lead - 1)
    }

    /// Appends a bit, and returns the byte if the bit finishes one.
    #[inline(always)]
    pub fn push(&mut self, bit: bool) -> Option<u8> {
        let finished = self.partial >= 128;
        let byte = self.partial << 1 | u8::from(bit);
        self.partial = if finished { 1 } else { byte };
        if finished {
            let [byte1, byte2, byte3, word, previous, third, byte4, byte5, _] = self.atoms;
            let is_letter = self.letters[usize::from(byte / 32)] >> (byte % 32) & 1 == 1;
            let [word, previous, third] = match word {
                _ if is_letter => [mix(word, byte.into()), previous, third],
                0 => [0, previous, third],
                _ => [0, word, previous],
            };
            self.atoms = [byte.into(), byte1, byte2, word, previous, third, byte3, byte4, byte5];
        }
        finished.then_some(byte)
    }
}
