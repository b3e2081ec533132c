//! Traces of a made-up compressor, with a layout file of their own.

use std::path::Path;

use mixtrain_runtime::vector::math::sigmoid;
use mixtrain_train::random::Random;

/// What a made-up compressor records. Every column is an f32, after a byte of flags and `final_p`.
#[derive(Clone, Copy, Debug)]
pub struct Foreign {
    /// Decides the rows.
    pub seed: u64,
    /// The columns `expert.N`, of which the later are the better.
    pub experts: usize,
    /// The columns `hint.N`, which come first. The first moves between 40,000 and 40,003, and the bit leans with it.
    pub sides: usize,
    /// Whether a column `answer`, with the role `final`, stands between the two.
    pub has_final: bool,
    /// The share of rows that are skipped. Their columns are NaN.
    pub skipped: f32,
}

impl Foreign {
    /// The bytes before the first record.
    pub const HEADER_BYTES: usize = 12;

    /// The size of a record.
    pub fn record_bytes(&self) -> usize {
        8 + 4 * (self.sides + usize::from(self.has_final) + self.experts)
    }

    /// Its layout file.
    pub fn layout(&self) -> String {
        let header = Self::HEADER_BYTES;
        let record = self.record_bytes();
        let mut text = format!(
            "source = \"made up\"\nheader_bytes = {header}\nrecord_bytes = {record}\n\
             final_p = {{ offset = 4, type = \"f32\" }}\nbit = {{ offset = 0, mask = 8 }}\n"
        );
        text += if self.skipped > 0.0 { "skip = { offset = 0, mask = 2 }\n" } else { "" };
        let mut offset = 8;
        for (name, role, count) in [
            ("hint", "side", self.sides),
            ("answer", "final", self.has_final.into()),
            ("expert", "expert", self.experts),
        ] {
            let several = if role == "final" { String::new() } else { format!("count = {count}\n") };
            if count > 0 {
                text += &format!(
                    "[[columns]]\nname = \"{name}\"\noffset = {offset}\ntype = \"f32\"\nrole = \"{role}\"\n{several}"
                );
            }
            offset += 4 * count;
        }
        text
    }

    /// Its trace of `bytes` bytes.
    pub fn trace(&self, bytes: usize) -> Vec<u8> {
        let mut random = Random::new(self.seed, 1);
        let mut trace = vec![0xff; Self::HEADER_BYTES];
        for _ in 0..8 * bytes {
            let known = 5.0 * random.signed();
            let hint = random.below(4) as f32;
            let noisy = |expert: usize| known + random.signed() * 3.0 / (1.0 + expert as f32).sqrt();
            let experts: Vec<f32> = (0..self.experts).map(noisy).collect();
            let answer = experts.iter().sum::<f32>() / self.experts as f32;
            let truth = known + if self.sides > 0 { hint - 1.5 } else { 0.0 };
            let bit = 0.5 + 0.5 * random.signed() < sigmoid(truth);
            let is_skipped = 0.5 + 0.5 * random.signed() < self.skipped;
            let sides = (0..self.sides).map(|side| if side == 0 { 40_000.0 + hint } else { random.signed() });
            let columns: Vec<f32> = sides.chain(self.has_final.then_some(answer)).chain(experts).collect();
            trace.extend([8 * u8::from(bit) + 2 * u8::from(is_skipped), 0, 0, 0]);
            trace.extend(sigmoid(answer).to_le_bytes());
            trace.extend(columns.into_iter().flat_map(|value| if is_skipped { f32::NAN } else { value }.to_le_bytes()));
        }
        trace
    }

    /// Writes `trace.bin` and `layout.toml`.
    pub fn write(&self, folder: &Path, bytes: usize) {
        std::fs::write(folder.join("trace.bin"), self.trace(bytes)).unwrap();
        std::fs::write(folder.join("layout.toml"), self.layout()).unwrap();
    }
}
