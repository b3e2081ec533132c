//! `res_v3` traces: one 56-byte record for each coded bit.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use half::f16;
use mixtrain_runtime::spec::Columns;
use rayon::prelude::*;

use crate::cost::row_bits;
use crate::error::{At, Error, Result};
use crate::progress::Progress;
use crate::sidecar::{ByteCosts, Meta};

/// Logits in a record.
pub const SLOTS: usize = 26;
/// The slot that cmix leaves unused.
pub const DEAD_SLOT: usize = 23;
/// The size of a record.
pub const RECORD_BYTES: u64 = size_of::<Record>() as u64;
/// Stream bytes that one read takes: 1.8 MB of records.
const CHUNK_BYTES: u64 = 4096;

const _: () = assert!(cfg!(target_endian = "little"), "recordings are read in place, and are little-endian");

/// One coded bit.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// The probability of a 1, out of 65536.
    pub final_p: u16,
    flags: u8,
    reserved: u8,
    /// Natural-log logits.
    pub slots: [f16; SLOTS],
}

impl Record {
    /// A record without an override.
    pub fn new(final_p: u16, bit: bool, logits: [f32; SLOTS]) -> Self {
        Self { final_p, flags: u8::from(bit), reserved: 0, slots: logits.map(f16::from_f32) }
    }

    /// The coded bit.
    pub fn label(&self) -> u8 {
        self.flags & 1
    }

    /// Whether the LSTM overrode the mixer.
    pub fn overridden(&self) -> bool {
        self.flags & 2 != 0
    }

    /// The bit's recorded cost.
    pub fn bits(&self) -> f64 {
        row_bits(self.final_p, self.label())
    }
}

/// The bytes that whole groups of eight records spell.
pub fn spell(records: &[Record]) -> Vec<u8> {
    records.chunks_exact(8).map(|bits| bits.iter().fold(0, |byte, record| byte << 1 | record.label())).collect()
}

/// An open trace.
#[derive(Debug)]
pub struct Trace {
    path: PathBuf,
    /// Whole bytes of the stream that it covers.
    pub bytes: u64,
    /// What its `.meta` file says.
    pub meta: Meta,
    /// Its `.bytes` file.
    pub byte_costs: Option<ByteCosts>,
}

impl Trace {
    /// Opens a trace, checks its side files, and warns about a torn end.
    pub fn open(path: &Path) -> Result<Self> {
        let metadata = path.metadata().at(path)?;
        let (size, bytes) = (metadata.len(), metadata.len() / (8 * RECORD_BYTES));
        if !metadata.is_file() || bytes == 0 {
            return Err(Error::new(
                path,
                "is not a res_v3 trace: a trace is a file with 448 bytes for each coded byte",
            ));
        }
        let mut trace = Self { path: path.to_owned(), bytes, meta: Meta::default(), byte_costs: None };
        trace.stream(0..bytes.min(CHUNK_BYTES), |_| Ok(()))?;
        trace.meta = Meta::read(path, size)?;
        trace.byte_costs = ByteCosts::open(path, bytes)?;
        let torn = size % (8 * RECORD_BYTES);
        if torn > 0 {
            tracing::warn!(
                "{}: the last record or byte is torn; ignoring the final {torn} bytes of the file",
                path.display()
            );
        }
        Ok(trace)
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name of the recorded compressor.
    pub fn baseline(&self) -> &str {
        self.meta.source.as_deref().unwrap_or("cmix")
    }

    /// The columns that `pack` stores.
    pub fn columns(&self) -> Columns {
        let cmix = || (0..SLOTS as u8).filter(|&slot| usize::from(slot) != DEAD_SLOT).collect();
        Columns::of_slots(self.meta.slots.clone().unwrap_or_else(cmix))
    }

    /// Hands the records of a stretch of the stream to `visit`, some whole bytes at a time.
    pub fn stream(&self, bytes: Range<u64>, mut visit: impl FnMut(&[Record]) -> Result<()>) -> Result<()> {
        let mut file = File::open(&self.path).at(&self.path)?;
        file.seek(SeekFrom::Start(bytes.start * 8 * RECORD_BYTES)).at(&self.path)?;
        let mut records = Vec::new();
        for start in bytes.clone().step_by(CHUNK_BYTES as usize) {
            records.resize(8 * CHUNK_BYTES.min(bytes.end - start) as usize, Record::zeroed());
            file.read_exact(bytemuck::cast_slice_mut(&mut records)).at(&self.path)?;
            if let Some(at) = records.iter().position(|record| record.final_p == 0 || record.flags > 3) {
                let (Record { final_p, flags, .. }, row) = (records[at], 8 * start + at as u64);
                let problem = format!(
                    "is not a res_v3 trace, or is damaged: record {row} has final_p {final_p} and flags {flags}, \
                     where a trace has 1 to 65535 and 0 to 3; check the path, and unpack it if it is compressed"
                );
                return Err(Error::new(&self.path, problem));
            }
            visit(&records)?;
        }
        Ok(())
    }

    /// The whole stream's cost in bits per byte: from `.bytes` if it is there, else from every record.
    pub fn bits_per_byte(&self, progress: &dyn Progress) -> Result<f64> {
        const SHARE: u64 = 16 * CHUNK_BYTES;
        progress.start("whole-corpus cost", self.bytes, "bytes");
        let share_bits = |share: u64| -> Result<f64> {
            let bytes = share * SHARE..self.bytes.min((share + 1) * SHARE);
            progress.advance(bytes.end - bytes.start);
            if let Some(costs) = &self.byte_costs {
                return Ok(costs.read(bytes)?.1);
            }
            let mut bits = 0.0;
            self.stream(bytes, |records| {
                bits += records.iter().map(Record::bits).sum::<f64>();
                Ok(())
            })?;
            Ok(bits)
        };
        let bits: Vec<f64> = (0..self.bytes.div_ceil(SHARE)).into_par_iter().map(share_bits).collect::<Result<_>>()?;
        Ok(bits.iter().sum::<f64>() / self.bytes as f64)
    }
}
