//! The `res_v3` record, for code that writes traces.

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::cost::row_bits;
use crate::layout::SLOTS;

const _: () = assert!(cfg!(target_endian = "little"), "recordings are read in place, and are little-endian");

pub const RECORD_BYTES: u64 = size_of::<TraceRecord>() as u64;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TraceRecord {
    /// The probability of a 1, out of 65536.
    pub final_p: u16,
    flags: u8,
    reserved: u8,
    /// Natural-log logits.
    pub slots: [f16; SLOTS],
}

impl TraceRecord {
    /// A record whose flag for an LSTM override is clear.
    pub fn new(final_p: u16, bit: bool, logits: [f32; SLOTS]) -> Self {
        Self { final_p, flags: u8::from(bit), reserved: 0, slots: logits.map(f16::from_f32) }
    }

    /// Whether `bytes` could be the start of a trace.
    pub fn starts(bytes: &[u8]) -> bool {
        let mut records = bytes.chunks_exact(size_of::<Self>()).map(bytemuck::pod_read_unaligned::<Self>).peekable();
        records.peek().is_some() && records.all(|record| record.final_p != 0 && record.flags <= 3)
    }

    pub fn label(&self) -> u8 {
        self.flags & 1
    }

    /// The bit's recorded cost.
    pub fn bits(&self) -> f64 {
        row_bits(self.final_p.into(), self.label())
    }
}
