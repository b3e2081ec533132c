//! A whole file's bytes, for as many files as a data set may have.

use std::fs::File;
use std::io::Read;
use std::ops::Deref;
use std::path::Path;

use memmap2::Mmap;

use crate::error::{At, Result};
use crate::files::map_open;

/// Linux allows a process about 65,000 maps, so files smaller than this are read.
const LEAST_MAPPED_BYTES: u64 = 1 << 17;

/// A file's content, aligned for numbers of up to eight bytes.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Content {
    Mapped(Mmap),
    Read { words: Vec<u64>, bytes: usize },
}

impl Content {
    /// That of a file which nothing changes meanwhile.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path).at(path)?;
        let size = file.metadata().at(path)?.len();
        if size >= LEAST_MAPPED_BYTES {
            return map_open(&file).map(Self::Mapped).at(path);
        }
        let bytes = size as usize;
        let mut words = vec![0; bytes.div_ceil(8)];
        file.read_exact(&mut bytemuck::cast_slice_mut(&mut words)[..bytes]).at(path)?;
        Ok(Self::Read { words, bytes })
    }
}

impl Deref for Content {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read { words, bytes } => &bytemuck::cast_slice(words)[..*bytes],
        }
    }
}
