//! The bytes of a pipe, and of the second file that its compressor writes beside it.
//!
//! A compressor buffers each file, so the second one can lag behind the pipe. Waiting for it while the pipe is full would
//! stop the compressor for ever. So a thread reads the pipe, and whoever waits lets that thread run ahead.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use mixtrain_support::files::open_at;
use mixtrain_support::progress::Progress;
use mixtrain_support::{Error, Result};

const CHUNK_BYTES: usize = 1 << 16;
/// The most of the pipe that is kept in memory while the second file catches up.
const MAX_BYTES_AHEAD: usize = 256 << 20;
/// How long the second file may still take, once the pipe has ended or can run no further ahead.
const SECOND_FILE_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Sends the pipe's bytes until it ends, or nobody listens.
fn pump(path: &Path, chunks: &SyncSender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut pipe: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match pipe.read(&mut buffer) {
            Ok(bytes) if bytes == 0 || chunks.send(Ok(buffer[..bytes].to_vec())).is_err() => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
}

/// A pipe. A shared reference to it is a reader, which fails once the user has asked for a stop.
pub struct Feed<'a> {
    chunks: Receiver<io::Result<Vec<u8>>>,
    progress: &'a dyn Progress,
    /// What has been received and not yet read.
    backlog: RefCell<VecDeque<u8>>,
    received: Cell<u64>,
    /// How the pipe ended, once it has.
    end: RefCell<Option<Result<()>>>,
}

impl<'a> Feed<'a> {
    /// Starts to read the pipe at `path`, or standard input for `-`.
    pub fn new(path: PathBuf, progress: &'a dyn Progress) -> Self {
        let (sender, chunks) = sync_channel(64);
        std::thread::spawn(move || pump(&path, &sender).map_err(|error| sender.send(Err(error))).ok());
        Self { chunks, progress, backlog: RefCell::default(), received: Cell::new(0), end: RefCell::new(None) }
    }

    pub fn received(&self) -> u64 {
        self.received.get()
    }

    /// Whether the compressor has closed the pipe.
    pub fn has_ended(&self) -> bool {
        matches!(*self.end.borrow(), Some(Ok(())))
    }

    /// Waits up to [`POLL_INTERVAL`] for more of the pipe.
    fn receive(&self) {
        let end = match self.chunks.recv_timeout(POLL_INTERVAL) {
            Ok(Ok(chunk)) => {
                self.received.set(self.received.get() + chunk.len() as u64);
                self.backlog.borrow_mut().extend(&chunk);
                None
            }
            Ok(Err(error)) => Some(Err(Error::invalid(error))),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Ok(())),
        };
        // The progress callback can ask for a stop only when it is called.
        self.progress.advance(0);
        self.end.replace(if self.progress.interrupted() { Some(Err(Error::invalid("interrupted"))) } else { end });
    }

    /// Waits until a file has `bytes` bytes, or until the wait times out.
    pub fn wait_for_file(&self, path: &Path, bytes: u64) {
        let mut last_activity = Instant::now();
        while !path.metadata().is_ok_and(|file| file.len() >= bytes) && last_activity.elapsed() < SECOND_FILE_TIMEOUT {
            if self.end.borrow().is_none() && self.backlog.borrow().len() < MAX_BYTES_AHEAD {
                self.receive();
                last_activity = Instant::now();
            } else {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Reads a file from `offset` on while the compressor writes it.
    pub fn follow<'f>(&'f self, path: &'f Path, offset: u64) -> impl Read + 'f {
        GrowingFile { feed: self, path, offset }
    }
}

impl Read for &Feed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.backlog.borrow().is_empty() {
            if let Some(end) = self.end.borrow().clone() {
                return end.map(|()| 0).map_err(io::Error::other);
            }
            self.receive();
        }
        self.backlog.borrow_mut().read(buffer)
    }
}

struct GrowingFile<'a> {
    feed: &'a Feed<'a>,
    path: &'a Path,
    offset: u64,
}

impl Read for GrowingFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.feed.wait_for_file(self.path, self.offset + 1);
        // Opening the file afresh also makes a network file system show what has been added to it.
        let bytes = open_at(self.path, self.offset)?.read(buffer)?;
        self.offset += bytes as u64;
        Ok(bytes)
    }
}
