//! A tile: up to 64 consecutive rows of the network, with all that an engine needs of them.
//!
//! ```text
//! rows        u32                  how many are in use; the others are zeros
//! means       f32 [means]          the running means before the first row
//! quantised   i8  [64, experts]    the gated columns
//! context     i8  [64, context]    the context columns, and the side columns
//! partial     u8  [64]             the finished bits of the row's byte, under a leading 1
//! last        u8  [64]             the byte before that one
//! labels      u8  [64]
//! signs       i8  [64]             +1 where the reference favours a 1, else -1; a mean near 0 may have the other sign
//! reference   f32 [64]             the reference's logit
//! numbers     u32 [64]             if the front reads columns, each row's number in its block, which has them
//! ```
//!
//! A device cannot read the block, so the tile that it gets is **appended** with the front's columns:
//!
//! ```text
//! columns     i8  [64, columns]    and one more word, so that a kernel may read two words at any of them
//! ```
//!
//! Every sequence takes the same number of tiles, and fills them from the first. Recurrent layers
//! start at zero in a sequence's first tile, and carry their cells through its others.

use mixtrain_runtime::spec::Shape;

/// Rows in a tile.
pub const TILE_ROWS: usize = 64;

/// The 32-bit word at which each part of a tile starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct TileShape {
    pub means: usize,
    pub quantised: usize,
    pub context: usize,
    pub partial: usize,
    pub last: usize,
    pub labels: usize,
    pub signs: usize,
    pub reference: usize,
    pub numbers: usize,
    /// The length of a tile, without the front's columns and with them.
    pub words: usize,
    pub appended_words: usize,
    /// Tiles in a sequence.
    pub tiles: usize,
}

/// The parts of one tile.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Tile<'a> {
    pub rows: usize,
    pub means: &'a [f32],
    /// This and the next go on to the tile's end, so that a whole vector can be read at any of their values.
    pub quantised: &'a [i8],
    pub context: &'a [i8],
    pub partial: &'a [u8],
    pub last: &'a [u8],
    pub labels: &'a [u8],
    pub signs: &'a [i8],
    pub reference: &'a [f32],
    pub numbers: &'a [u32],
}

/// The same parts, for the feature pass to fill.
pub(crate) struct TileMut<'a> {
    pub means: &'a mut [f32],
    pub quantised: &'a mut [i8],
    pub context: &'a mut [i8],
    pub partial: &'a mut [u8],
    pub last: &'a mut [u8],
    pub labels: &'a mut [u8],
    pub signs: &'a mut [i8],
    pub reference: &'a mut [f32],
    pub numbers: &'a mut [u32],
}

impl TileShape {
    /// The tiles of a model.
    pub fn new(shape: &Shape) -> Self {
        let numbers = if shape.front.inputs > 0 { 4 } else { 0 };
        let mut end = 1 + shape.means.len();
        let [quantised, context, partial, last, labels, signs, reference, numbers] =
            [shape.experts(), shape.context, 1, 1, 1, 1, 4, numbers].map(|row_bytes| {
                end += row_bytes * TILE_ROWS / 4;
                end - row_bytes * TILE_ROWS / 4
            });
        let tiles = shape.sequence_rows.div_ceil(TILE_ROWS);
        let words = end;
        let appended_words = words + shape.front.inputs * TILE_ROWS / 4 + usize::from(shape.front.inputs > 0);
        Self {
            means: 1,
            quantised,
            context,
            partial,
            last,
            labels,
            signs,
            reference,
            numbers,
            words,
            appended_words,
            tiles,
        }
    }

    /// The length of a sequence.
    pub fn sequence_words(&self) -> usize {
        self.tiles * self.words
    }

    /// The same with the front's columns appended to each tile.
    pub fn appended_sequence_words(&self) -> usize {
        self.tiles * self.appended_words
    }

    /// Starts a tile of `rows` rows in `words`, which are zeros.
    #[inline(always)]
    pub(crate) fn write(self, mut words: &mut [u32], rows: usize) -> TileMut<'_> {
        let mut up_to = |end: usize| {
            let start = self.words - words.len();
            words.split_off_mut(..end - start).expect("the parts of a tile follow one another")
        };
        up_to(self.means)[0] = rows as u32;
        TileMut {
            means: bytemuck::cast_slice_mut(up_to(self.quantised)),
            quantised: bytemuck::cast_slice_mut(up_to(self.context)),
            context: bytemuck::cast_slice_mut(up_to(self.partial)),
            partial: bytemuck::cast_slice_mut(up_to(self.last)),
            last: bytemuck::cast_slice_mut(up_to(self.labels)),
            labels: bytemuck::cast_slice_mut(up_to(self.signs)),
            signs: bytemuck::cast_slice_mut(up_to(self.reference)),
            reference: bytemuck::cast_slice_mut(up_to(self.numbers)),
            numbers: up_to(self.words),
        }
    }

    /// The tiles of a sequence that have rows.
    #[inline(always)]
    pub fn read<'a>(self, sequence: &'a [u32]) -> impl Iterator<Item = Tile<'a>> {
        let tile = move |words: &'a [u32]| Tile {
            rows: (words[0] as usize).min(TILE_ROWS),
            means: bytemuck::cast_slice(&words[self.means..self.quantised]),
            quantised: bytemuck::cast_slice(&words[self.quantised..]),
            context: bytemuck::cast_slice(&words[self.context..]),
            partial: bytemuck::cast_slice(&words[self.partial..self.last]),
            last: bytemuck::cast_slice(&words[self.last..self.labels]),
            labels: bytemuck::cast_slice(&words[self.labels..self.signs]),
            signs: bytemuck::cast_slice(&words[self.signs..self.reference]),
            reference: bytemuck::cast_slice(&words[self.reference..self.numbers]),
            numbers: &words[self.numbers..],
        };
        sequence.chunks_exact(self.words).map(tile).take_while(|tile| tile.rows > 0)
    }
}
