//! The side columns of a pipe or of a running compressor, kept as they were recorded until their ranges are known.
//!
//! A side column is quantised around a sample of the whole trace, which a pipe shows only at its end. Until then the
//! blocks have the ranges of its start, and a temporary file has the values, so that they can be quantised again.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use mixtrain_runtime::spec::{Columns, Role};
use mixtrain_support::replace::Replacement;
use mixtrain_support::{At, Content, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::health::gather;
use crate::manifest::EXPERTS;
use crate::pack::files::Receipt;
use crate::trace::{SEARCHED_ROWS, TraceRows, fit_sides};

/// Consecutive rows of one stream, compressed together. No chunk crosses the edge of a block.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chunk {
    stream: usize,
    rows: Range<u64>,
    file_bytes: Range<u64>,
}

/// The side values of every row so far. A skipped row has NaNs, which no coded row can have.
pub struct SideValues {
    /// The indices of the side columns.
    sides: Vec<usize>,
    folder: PathBuf,
    file: File,
    chunks: Vec<Chunk>,
}

impl SideValues {
    /// Keeps the values in an unnamed temporary file in `folder`. It is `None` if there is no side column.
    pub fn new(columns: &Columns, folder: &Path) -> Result<Option<Self>> {
        let sides = columns.positions(|role| role == Role::Side);
        let file = (!sides.is_empty()).then(|| tempfile::tempfile_in(folder).at(folder)).transpose()?;
        Ok(file.map(|file| Self { sides, folder: folder.into(), file, chunks: Vec::new() }))
    }

    /// Adds the rows that start at `first_row` of a stream.
    pub fn append(&mut self, stream: usize, first_row: u64, rows: &TraceRows) -> Result<()> {
        let mut values = vec![f32::NAN; rows.labels.len() * self.sides.len()];
        for row in rows.coded() {
            let recorded = rows.values_of(row);
            let own = values[row * self.sides.len()..].iter_mut();
            own.zip(&self.sides).for_each(|(value, &side)| *value = recorded[side]);
        }
        let packed = lz4_flex::compress_prepend_size(bytemuck::cast_slice(&values));
        let start = self.file.seek(SeekFrom::End(0)).at(&self.folder)?;
        self.file.write_all(&packed).at(&self.folder)?;
        let rows = first_row..first_row + rows.labels.len() as u64;
        self.chunks.push(Chunk { stream, rows, file_bytes: start..start + packed.len() as u64 });
        Ok(())
    }

    /// Copies the values to a file that outlasts the process, and returns where each chunk is in it.
    pub fn save(mut self, path: &Path) -> Result<Vec<Chunk>> {
        self.file.rewind().and_then(|()| std::io::copy(&mut self.file, &mut File::create(path)?)).at(path)?;
        Ok(self.chunks)
    }

    /// Adds values that were saved, whose streams are numbered from `first_stream` on.
    pub fn load(&mut self, path: &Path, chunks: &[Chunk], first_stream: usize) -> Result<()> {
        let start = self.file.seek(SeekFrom::End(0)).at(&self.folder)?;
        std::io::copy(&mut File::open(path).at(path)?, &mut self.file).at(&self.folder)?;
        self.chunks.extend(chunks.iter().map(|Chunk { stream, rows, file_bytes }| Chunk {
            stream: first_stream + stream,
            rows: rows.clone(),
            file_bytes: start + file_bytes.start..start + file_bytes.end,
        }));
        Ok(())
    }

    /// The chunks that overlap `rows` of a stream.
    fn chunks_of(&self, stream: usize, rows: Range<u64>) -> impl Iterator<Item = &Chunk> {
        let first = self.chunks.partition_point(|chunk| (chunk.stream, chunk.rows.end) <= (stream, rows.start));
        self.chunks[first..].iter().take_while(move |chunk| chunk.stream == stream && chunk.rows.start < rows.end)
    }

    fn read(&self, chunk: &Chunk) -> Result<Vec<f32>> {
        let mut packed = vec![0; (chunk.file_bytes.end - chunk.file_bytes.start) as usize];
        let mut file = &self.file;
        file.seek(SeekFrom::Start(chunk.file_bytes.start)).at(&self.folder)?;
        file.read_exact(&mut packed).at(&self.folder)?;
        Ok(bytemuck::pod_collect_to_vec(&lz4_flex::decompress_size_prepended(&packed).at(&self.folder)?))
    }

    /// `columns` with the ranges that a trace file of the same rows would give them.
    pub fn fit(&self, columns: &Columns, stream_rows: &[u64]) -> Columns {
        let width = self.sides.len();
        let sample = gather(stream_rows, columns.len(), Vec::new, |sample: &mut Vec<f32>, stream, stretch, wanted| {
            let searched = stretch.start..stretch.end.min(stretch.start + SEARCHED_ROWS);
            let mut taken = 0;
            for chunk in self.chunks_of(stream, searched.clone()) {
                // An unreadable chunk is left out here. Requantising its block reports the error.
                let values = self.read(chunk).unwrap_or_default();
                let rows = chunk.rows.clone().zip(values.chunks_exact(width));
                for (_, own) in rows.filter(|(row, own)| searched.contains(row) && !own[0].is_nan()) {
                    sample.extend(own);
                    taken += 1;
                    if taken == wanted {
                        return taken;
                    }
                }
            }
            taken
        });
        let mut sides = Columns(self.sides.iter().map(|&side| columns[side].clone()).collect());
        fit_sides(&mut sides, &sample);
        let mut fitted = columns.clone();
        self.sides.iter().zip(sides.0).for_each(|(&side, column)| fitted.0[side] = column);
        fitted
    }

    /// The share of the rows on which the worst side column of these blocks is clipped.
    pub fn clipped_share(&self, receipts: &[Receipt]) -> f64 {
        let clips = |&side: &usize| receipts.iter().map(|receipt| receipt.clip_counts[side]).sum::<u64>();
        self.sides.iter().map(clips).max().unwrap_or(0) as f64 / receipts.iter().map(Receipt::rows).sum::<u64>() as f64
    }

    /// Copies a block's columns from the file `old` to the file `new`, with the side columns quantised as `columns` says.
    /// The block starts at `first_row` of its stream. Returns its new receipt.
    pub fn requantise(
        &self,
        columns: &Columns,
        (stream, first_row): (usize, u64),
        receipt: &Receipt,
        [old, new]: [&Path; 2],
    ) -> Result<Receipt> {
        let row_bytes = columns.row_bytes();
        let old = Content::open(old)?;
        let mut file = Replacement::new(new)?;
        let mut hash = Sha256::new();
        let mut receipt = receipt.clone();
        self.sides.iter().for_each(|&side| receipt.clip_counts[side] = 0);
        for chunk in self.chunks_of(stream, first_row..first_row + receipt.rows()) {
            let [start, end] = [chunk.rows.start, chunk.rows.end].map(|row| (row - first_row) as usize * row_bytes);
            let mut stored = old[start..end].to_vec();
            let values = self.read(chunk)?;
            let rows = stored.chunks_exact_mut(row_bytes).zip(values.chunks_exact(self.sides.len()));
            for (stored, values) in rows.filter(|(_, values)| !values[0].is_nan()) {
                for (&side, &value) in self.sides.iter().zip(values) {
                    stored[side] = columns[side].quantise(value) as u8;
                    receipt.clip_counts[side] += u64::from(columns[side].clips(value));
                }
            }
            hash.update(&stored);
            file.write(&stored)?;
        }
        receipt.files.entry(EXPERTS.into()).and_modify(|entry| entry.sha256 = hex::encode(hash.finalize()));
        file.finish_unsynced().map(|()| receipt)
    }
}
