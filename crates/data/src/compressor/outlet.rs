//! A path at which a compressor writes and mixtrain reads: a named pipe, or where there is none a temporary file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

/// Both ends of a named pipe. Holding the writing end lets a compressor open the pipe late, or many times.
#[cfg(unix)]
fn open_pipe(path: &Path) -> io::Result<[File; 2]> {
    use std::os::unix::fs::OpenOptionsExt;

    let name = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the name is a C string that outlives the call.
    if unsafe { libc::mkfifo(name.as_ptr(), 0o600) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let reading = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    #[cfg(target_os = "linux")]
    // SAFETY: the file is open. A larger pipe lets the compressor run on while its rows are packed; a refusal is harmless.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&reading), libc::F_SETPIPE_SZ, 1 << 20);
    }
    Ok([reading, File::options().write(true).open(path)?])
}

#[cfg(not(unix))]
fn open_pipe(_: &Path) -> io::Result<[File; 2]> {
    Err(ErrorKind::Unsupported.into())
}

pub struct Outlet {
    pub path: PathBuf,
    pipe: Option<[File; 2]>,
    /// The plain file that the compressor has left at the path, if it had no pipe or replaced it.
    file: Option<File>,
    /// What was taken from the pipe while the reader waited for the other outlet.
    pub backlog: VecDeque<u8>,
    pub received: u64,
}

impl Outlet {
    pub fn new(path: PathBuf) -> Self {
        Self { pipe: open_pipe(&path).ok(), path, file: None, backlog: VecDeque::new(), received: 0 }
    }

    fn read_pipe(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = match self.pipe.as_mut().map(|[reading, _]| reading.read(buffer)) {
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
            outcome => outcome.unwrap_or(Ok(0))?,
        };
        self.received += bytes as u64;
        Ok(bytes)
    }

    /// Moves what is in the pipe to the backlog, so that the compressor need not wait for it to be read.
    pub fn drain(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = self.read_pipe(buffer)?;
        self.backlog.extend(&buffer[..bytes]);
        Ok(())
    }

    /// Reads what has come, without waiting. A plain file is read only once its writer `has_ended`.
    pub fn read(&mut self, buffer: &mut [u8], has_ended: bool) -> io::Result<usize> {
        if !self.backlog.is_empty() {
            return self.backlog.read(buffer);
        }
        let bytes = self.read_pipe(buffer)?;
        if bytes > 0 || !has_ended || !self.path.is_file() {
            return Ok(bytes);
        }
        let file = self.file.take().map_or_else(|| File::open(&self.path), Ok)?;
        self.file.insert(file).read(buffer).inspect(|&bytes| self.received += bytes as u64)
    }

    /// Grows as the compressor writes.
    pub fn written(&self) -> u64 {
        self.received + self.path.metadata().map_or(0, |file| file.len())
    }
}
