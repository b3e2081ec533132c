//! The buffers and launches of the general kernels, which follow any shape.

use mixtrain_runtime::spec::Shape;
use mixtrain_train::tile::TILE_ROWS;
use mixtrain_train::{Dropout, Result};

use super::kernels::general::{self as kernel, BLOCK_ROWS};
use super::kernels::inputs::InputShape;
use super::kernels::layers::Native;
use super::kernels::sites::{Map, Site};
use super::link::{Buffer, Link, groups, launch, threads};
use super::model::{self, Model};
use super::pass::{Chunk, MAX_TILES, Pass, Products, Sums};

/// The most bytes of a chunk's activations, and of its partial gradients. This also bounds a launch's threads.
const WORKING_BYTES: usize = 512 << 20;
/// A gradient is summed in at most this many parts of the rows.
const MAX_PARTS: usize = 256;

/// The rows of the inputs, of a hidden layer or of the gates.
struct Level {
    values: Buffer,
    site: Site,
}

pub struct General {
    link: Link,
    shape: InputShape,
    chunk: usize,
    parts: usize,
    kinds: Vec<Native>,
    maps: Vec<Map>,
    /// Each map reads the level with its number, and writes the next.
    levels: Vec<Level>,
    pub logits: Buffer,
    sums: Sums,
}

impl General {
    /// Buffers for `sequences` at a time, or for as many as the adapter's limits allow.
    pub fn new(link: &Link, shape: &Shape, sequences: usize, trains: bool) -> Result<Self> {
        let (kinds, inputs) = (model::kinds(shape)?, InputShape::new(shape));
        let maps: Vec<Map> = shape.matrices.iter().map(Map::new).collect();
        let plain = |stride: usize| Site { stride, ..Site::default() };
        let hidden = shape.matrices[..kinds.len()].iter().map(|matrix| Site::new(matrix, 0));
        let sites: Vec<Site> =
            [plain(maps[0].inputs)].into_iter().chain(hidden).chain([plain(maps[kinds.len()].outputs)]).collect();

        let (tiles, flat) = (inputs.tile.tiles, shape.flat_len());
        let bytes = || sites.iter().map(|site| 16 * site.stride * tiles * TILE_ROWS);
        let largest = bytes().fold(4 * inputs.tile.sequence_words(), usize::max);
        let room = (link.buffer_bytes / largest).min(WORKING_BYTES / bytes().sum::<usize>());
        let chunk = sequences.min(MAX_TILES / tiles).min(room).max(1);
        let parts = (chunk * tiles).min(MAX_PARTS).min(link.buffer_bytes.min(WORKING_BYTES) / (4 * flat)).max(1);
        let rows = chunk * tiles * TILE_ROWS;
        let level = |site: Site| Ok(Level { values: link.empty(4 * rows * site.stride)?, site });
        Ok(Self {
            link: link.clone(),
            shape: inputs,
            chunk,
            parts,
            kinds,
            maps,
            levels: sites.into_iter().map(level).collect::<Result<_>>()?,
            logits: link.empty(rows)?,
            sums: Sums::new(link, if trains { parts * flat } else { 0 }, chunk * tiles)?,
        })
    }

    fn sequence_rows(&self) -> usize {
        self.shape.tile.tiles * TILE_ROWS
    }

    fn activate(&self, layer: usize, chunk: Chunk, dropout: Dropout, is_forward: bool) {
        let (Level { values, site }, kind) = (&self.levels[layer + 1], self.kinds[layer]);
        let (rows, run) = (chunk.count * self.sequence_rows(), if kind.remembers() { self.sequence_rows() } else { 1 });
        let (size, key) =
            (threads(rows / run * site.hidden), chunk.key(dropout, self.sequence_rows() * 4 * site.hidden));
        let (threshold, gain) = (dropout.threshold(), dropout.gain());
        launch!(
            self.link,
            kernel::activate,
            size,
            [],
            [values],
            rows,
            run,
            key,
            threshold,
            gain,
            is_forward,
            kind,
            *site
        );
    }

    /// Leaves each row's logit, and the gates' gradient.
    pub fn forward(&self, model: &Model, chunk: Chunk, dropout: Dropout) {
        let Self { link, shape, levels, logits, .. } = self;
        let (tiles, first_tile) = (chunk.count * shape.tile.tiles, chunk.first * shape.tile.tiles);
        let (rows, inputs, gates) = (tiles * TILE_ROWS, &levels[0], &levels[levels.len() - 1]);
        let fours = inputs.site.stride;
        launch!(
            link,
            kernel::unpack,
            groups(tiles),
            [chunk.window, model.table, inputs.values],
            [],
            first_tile,
            fours,
            *shape
        );
        for (layer, map) in self.maps.iter().enumerate() {
            let (below, own) = (&levels[layer], &levels[layer + 1]);
            launch!(
                link,
                kernel::add_up,
                threads(rows / BLOCK_ROWS * map.outputs),
                [below.values, model.weights, own.values],
                [],
                rows,
                below.site.outputs,
                below.site.stride,
                own.site.stride,
                map.offset,
                map.inputs,
                map.outputs
            );
            if layer < self.kinds.len() {
                self.activate(layer, chunk, dropout, true);
            }
        }
        launch!(
            link,
            kernel::lose,
            threads(rows),
            [chunk.window, model.table, logits],
            [gates.values, self.sums.losses],
            first_tile,
            rows,
            gates.site.stride,
            *shape
        );
    }

    fn backward(&self, model: &Model, chunk: Chunk, dropout: Dropout) {
        let (link, tiles) = (&self.link, chunk.count * self.shape.tile.tiles);
        let (rows, part_rows) = (tiles * TILE_ROWS, tiles.div_ceil(self.parts) * TILE_ROWS);
        let parts = rows.div_ceil(part_rows);
        for (layer, map) in self.maps.iter().enumerate().rev() {
            let (Level { values, site }, own) = (&self.levels[layer], &self.levels[layer + 1]);
            launch!(
                link,
                kernel::weigh,
                threads(parts * map.inputs * map.outputs),
                [values, own.values, self.sums.partials],
                [],
                rows,
                site.outputs,
                site.stride,
                own.site.stride,
                map.offset,
                map.inputs,
                map.outputs,
                part_rows,
                model.flat / 4
            );
            if layer > 0 {
                launch!(
                    link,
                    kernel::pull,
                    threads(rows / BLOCK_ROWS * site.hidden),
                    [own.values, model.weights, values],
                    [],
                    rows,
                    site.outputs,
                    site.stride,
                    own.site.stride,
                    map.offset,
                    site.hidden,
                    map.outputs
                );
                self.activate(layer - 1, chunk, dropout, false);
            }
        }
        self.sums.reduce(model, chunk, parts, 1.0);
    }
}

impl Pass for General {
    fn name(&self) -> &'static str {
        "general"
    }

    fn products(&self) -> Products {
        Products::F32
    }

    fn chunk(&self) -> usize {
        self.chunk
    }

    fn dispatches(&self) -> usize {
        // The inputs, the loss and the reduction; two products for each map; a third and two activations for a layer.
        3 + 2 * self.maps.len() + 3 * self.kinds.len()
    }

    fn sums(&self) -> &Sums {
        &self.sums
    }

    fn run(&self, model: &Model, chunk: Chunk, dropout: Dropout) {
        self.forward(model, chunk, dropout);
        self.backward(model, chunk, dropout);
    }
}
