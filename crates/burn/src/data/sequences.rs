//! The sequences of some blocks, read from their mapped files as they are asked for.

use std::ops::Range;

use burn::data::dataset::{Dataset, DatasetError};
use mixtrain_cpu::Inputs;
use mixtrain_data::Block;
use mixtrain_runtime::spec::shape::CONTEXT_SCALE;
use mixtrain_runtime::spec::{Role, Shape};
use mixtrain_support::{Error, Result};
use mixtrain_train::prepared::Corpus;
use mixtrain_train::tile::TileShape;
use rayon::prelude::*;

use super::sequence::{Part, Sequence, Widths};

const EARLIER_BYTES: usize = 8;

#[derive(Clone, Copy)]
struct Start {
    block: u32,
    row: u32,
}

/// A burn `Dataset` of the coded rows of some blocks, in sequences of equal length and in the stream's order.
pub struct Sequences {
    blocks: Vec<Block>,
    starts: Vec<Start>,
    sequence_rows: usize,
    warmup_rows: usize,
    widths: Widths,
    /// The tiles of the same sequences, and the shape that they were made for.
    prepared: Option<(Corpus, Shape)>,
}

fn coded_rows(block: &Block, first: usize) -> impl Iterator<Item = usize> {
    (first..block.rows()).filter(|&row| !block.is_skipped(row))
}

impl Sequences {
    /// The sequences of one or more blocks. `prepared` must have been cut into the same sequences.
    pub fn new(
        blocks: Vec<Block>,
        sequence_rows: usize,
        warmup_rows: usize,
        has_answer: bool,
        prepared: Option<(Corpus, Shape)>,
    ) -> Self {
        let count = |role: Role| blocks[0].columns().positions(|own| own == role).len();
        let widths = Widths {
            experts: count(Role::Expert),
            sides: count(Role::Side),
            contexts: count(Role::Context),
            bytes: if blocks[0].kind().is_text() { EARLIER_BYTES } else { 0 },
            has_place: blocks[0].kind().is_text() || count(Role::Place) > 0,
            has_answer,
            final_columns: if has_answer { count(Role::Final) } else { 0 },
            prepared: prepared.as_ref().map_or(0, |(_, shape)| shape.inputs()),
        };
        let starts = blocks.par_iter().enumerate().flat_map_iter(|(at, block)| {
            coded_rows(block, 0).step_by(sequence_rows).map(move |row| Start { block: at as u32, row: row as u32 })
        });
        let starts: Vec<Start> = starts.collect();
        assert!(prepared.as_ref().is_none_or(|(corpus, _)| corpus.sequences() == starts.len()));
        Self { blocks, starts, sequence_rows, warmup_rows, widths, prepared }
    }

    /// How many values of each kind a row has, by which to size a model.
    pub fn widths(&self) -> Widths {
        self.widths
    }

    /// The rows of a sequence, padding included.
    pub fn sequence_rows(&self) -> usize {
        self.sequence_rows
    }

    /// The blocks, whose [`columns`](Block::columns) have the names and roles.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The items that are cut from one of those blocks.
    pub fn items_of(&self, block: usize) -> Range<usize> {
        let before = |block: usize| self.starts.partition_point(|start| (start.block as usize) < block);
        before(block)..before(block + 1)
    }

    /// The sequence at `index`, which must be in range.
    pub(super) fn item(&self, index: usize) -> Sequence {
        let Start { block, row: first } = self.starts[index];
        let block = &self.blocks[block as usize];
        let values = vec![0.0; self.sequence_rows * self.widths.total()];
        let mut sequence = Sequence { widths: self.widths, rows: 0, values };
        for row in coded_rows(block, first as usize).take(self.sequence_rows) {
            self.fill_recorded(block, row, sequence.row_mut(sequence.rows));
            sequence.rows += 1;
        }
        if let Some((corpus, shape)) = &self.prepared {
            fill_prepared(shape, corpus.source(index as u32).words, &mut sequence);
        }
        sequence
    }

    fn fill_recorded(&self, block: &Block, row: usize, values: &mut [f32]) {
        let stored = block.stored(row..row + 1);
        let mut spans = [Part::Experts, Part::Sides, Part::Contexts, Part::FinalColumns, Part::Place]
            .map(|part| self.widths.span(part));
        for (at, column) in block.columns().iter().enumerate() {
            let (span, value) = match column.role {
                Role::Expert | Role::Online => (&mut spans[0], column.dequantise(stored[at])),
                Role::Side => (&mut spans[1], f32::from(stored[at]) * CONTEXT_SCALE),
                Role::Context => (&mut spans[2], block.columns().integer_at(at).read(stored) as f32),
                Role::Final => (&mut spans[3], column.dequantise(stored[at])),
                Role::Place => (&mut spans[4], f32::from(stored[at])),
            };
            span.next().into_iter().for_each(|place| values[place] = value);
        }
        let mut put = |part: Part, value: f32| values[self.widths.span(part)].fill(value);
        put(Part::FinalLogit, block.probability(row).logit());
        put(Part::Label, block.labels()[row].into());
        put(Part::Mask, f32::from(row >= self.warmup_rows));
        if block.kind().is_text() {
            let (earlier, rest) = block.text().split_at(block.context().len() + row / 8);
            put(Part::Place, (row % 8) as f32);
            put(Part::Partial, ((256 + u32::from(rest[0])) >> (8 - row % 8)) as f32);
            let bytes = values[self.widths.span(Part::Bytes)].iter_mut();
            bytes.zip(earlier.iter().rev()).for_each(|(value, &byte)| *value = byte.into());
        }
    }
}

fn fill_prepared(shape: &Shape, words: &[u32], sequence: &mut Sequence) {
    let [inputs, sign, reference] =
        [Part::Prepared, Part::Sign, Part::Reference].map(|part| sequence.widths.span(part));
    let mut rows = sequence.values.chunks_exact_mut(sequence.widths.total());
    let mut made = Inputs::new(shape);
    for tile in TileShape::new(shape).read(words) {
        made.fill(shape, &tile);
        for (row, values) in (0..tile.rows).zip(&mut rows) {
            values[inputs.clone()].copy_from_slice(&made.inputs[row * made.input_stride..][..inputs.len()]);
            values[sign.start] = made.sign[row];
            values[reference.start] = made.sign[row] * made.margin[row];
        }
    }
}

impl Dataset<Sequence> for Sequences {
    fn get(&self, index: usize) -> Result<Sequence, DatasetError> {
        let missing = || DatasetError::new(Error::Invalid(format!("there is no sequence {index}")));
        (index < self.starts.len()).then(|| self.item(index)).ok_or_else(missing)
    }

    fn get_many(&self, indices: Vec<usize>) -> Result<Vec<Sequence>, DatasetError> {
        indices.into_par_iter().map(|index| self.get(index)).collect()
    }

    fn len(&self) -> usize {
        self.starts.len()
    }
}
