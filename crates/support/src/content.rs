//! A whole file's bytes, for as many files as a data set may have.
//!
//! Linux allows a process about 65,000 maps, and a data set may have 20,000 blocks of eight files, the cache's included.
//! So maps are rationed, and a file that gets none is read into memory.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::Mmap;

use crate::error::{At, Result};

const MIN_MAPPED_BYTES: u64 = 1 << 17;
/// The limit on memory maps, which leaves the kernel's remaining ones to the allocator, threads and drivers.
pub(crate) const MAX_MAPS: usize = 50_000;
/// The lower limit for a block's smaller files, which leaves two maps for each block's largest files.
const MAX_MAPS_FOR_SMALL_FILES: usize = 10_000;

static MAPS: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
enum Storage {
    Mapped(Mmap),
    Read { words: Vec<u64>, bytes: usize },
}

/// The content of a file which nothing changes meanwhile, aligned for numbers of up to eight bytes.
#[derive(Debug)]
pub struct Content(Storage);

impl Content {
    /// Maps or reads a file.
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).and_then(|file| Self::of_file(&file, MAX_MAPS_FOR_SMALL_FILES)).at(path)
    }

    /// Opens a block's columns or its prepared features. They are most of its bytes, so they have priority for a map.
    pub fn open_bulk(path: &Path) -> Result<Self> {
        File::open(path).and_then(|file| Self::of_file(&file, MAX_MAPS)).at(path)
    }

    pub(crate) fn of_file(mut file: &File, max_maps: usize) -> io::Result<Self> {
        let size = file.metadata()?.len();
        if size >= MIN_MAPPED_BYTES && MAPS.load(Ordering::Relaxed) < max_maps {
            // SAFETY: the map is read-only. mixtrain replaces files by renaming and never changes one in
            // place, and the manual asks users to leave a data set alone while a command reads it.
            let map = unsafe { Mmap::map(file) }?;
            MAPS.fetch_add(1, Ordering::Relaxed);
            return Ok(Self(Storage::Mapped(map)));
        }
        let bytes = size as usize;
        let mut words = vec![0; bytes.div_ceil(8)];
        file.rewind()?;
        file.read_exact(&mut bytemuck::cast_slice_mut(&mut words)[..bytes])?;
        Ok(Self(Storage::Read { words, bytes }))
    }

    /// Asks the system to start reading some bytes from the disk, unless they are in memory. It may decline.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn read_ahead(&self, bytes: Range<usize>) {
        #[cfg(unix)]
        if let Storage::Mapped(map) = &self.0 {
            map.advise_range(memmap2::Advice::WillNeed, bytes.start, bytes.len()).ok();
        }
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if let Storage::Mapped(_) = self.0 {
            MAPS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Deref for Content {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Mapped(map) => map,
            Storage::Read { words, bytes } => &bytemuck::cast_slice(words)[..*bytes],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_large_files_open_than_the_kernel_has_maps() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        std::fs::write(&path, vec![7; MIN_MAPPED_BYTES as usize]).unwrap();
        let is_mapped = |content: &Content| matches!(content.0, Storage::Mapped(_));
        let small: Vec<Content> = (0..10_100).map(|_| Content::open(&path).unwrap()).collect();
        let bulk: Vec<Content> = (0..40_100).map(|_| Content::open_bulk(&path).unwrap()).collect();
        let mapped = [&small, &bulk].map(|all| all.iter().filter(|content| is_mapped(content)).count());
        assert_eq!(mapped, [10_000, 40_000]);
        assert!(*small[10_099] == *bulk[0] && *bulk[40_099] == *bulk[0]);
        drop(bulk);
        assert!(is_mapped(&Content::open_bulk(&path).unwrap()));
    }
}
