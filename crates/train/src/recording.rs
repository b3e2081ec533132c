//! What [`History`](mixtrain_runtime::inputs::History) makes of a recording, bit for bit, in batches.
//!
//! A decoder must take one row after another. Here every bit is known, so slots are fetched well before they are
//! needed, and only what is carried from row to row is done a row at a time. All else runs over a batch, with a row
//! to a lane. Each formula is the one that `History` calls.

mod batch;
mod lookahead;

use bytemuck::Zeroable;
use mixtrain_runtime::inputs::groups::RunningState;
use mixtrain_runtime::inputs::keyed::ColumnContexts;
use mixtrain_runtime::inputs::slot::{Counts, Errors, Recency, RowView, SlotStats};
use mixtrain_runtime::inputs::slots::Slots;
use mixtrain_runtime::spec::shape::CONTEXT_SCALE;
use mixtrain_runtime::spec::{Features, SideInput, Spec};
use mixtrain_runtime::vector::math::round_i8;
use mixtrain_support::Result;

use self::batch::{Batch, PerRow};
use self::lookahead::{Lookahead, Step};
use crate::tile::{TILE_ROWS as ROWS, TileMut};

/// Running means, tables and text.
pub struct Recording {
    prime_bytes: usize,
    holders: [Vec<usize>; 3],
    sides: Vec<SideInput>,
    keyed: ColumnContexts,
    state: Box<RunningState<ROWS>>,
    lookahead: Lookahead,
    slots: Slots,
    /// The number of priming bits, which come before the first row in the lookahead.
    first: usize,
    batch: Box<Batch>,
    /// Each context's statistics before each row of the batch, and the table's row counter at that row.
    all_stats: Box<[BatchStats; Features::MAX_TABLES]>,
    clocks: PerRow<u32>,
    /// The context columns, rounded, and zeros up to a multiple of four.
    columns: Vec<PerRow<i32>>,
}

/// One context's statistics before each row of a batch.
#[derive(Clone, Copy, Zeroable)]
struct BatchStats {
    errors: PerRow<Errors>,
    recency: PerRow<Recency>,
    counts: PerRow<Counts>,
}

/// A context column's int8, in the low byte of a word.
#[inline(always)]
fn quantise(value: f32) -> i32 {
    i32::from(round_i8(value / CONTEXT_SCALE) as u8)
}

/// Rounds `N` columns for each of `holders`, and returns the rest of `columns`. All holders' first
/// columns come before their second.
#[inline(always)]
fn quantise_columns<'a, Holder: Copy, const N: usize>(
    columns: &'a mut [PerRow<i32>],
    holders: &[Holder],
    values: impl Fn(Holder, usize) -> [f32; N],
) -> &'a mut [PerRow<i32>] {
    let (own, rest) = columns.split_at_mut(N * holders.len());
    for (at, &holder) in holders.iter().enumerate() {
        let mut own = own.iter_mut().skip(at).step_by(holders.len());
        let mut rounded: [_; N] = std::array::from_fn(|_| own.next().expect("each holder has so many"));
        for row in 0..ROWS {
            for (rounded, value) in rounded.iter_mut().zip(values(holder, row)) {
                rounded[row] = quantise(value);
            }
        }
    }
    rest
}

impl Recording {
    /// It fails if there is no memory for the tables.
    pub fn new(spec: &Spec) -> Result<Self> {
        let features = &spec.features;
        Ok(Self {
            prime_bytes: spec.prime_bytes,
            holders: features.holders(),
            sides: SideInput::all(spec),
            keyed: ColumnContexts::new(spec),
            state: Box::new(RunningState::new(spec)),
            lookahead: Lookahead::new(features),
            slots: Slots::new(features)?,
            first: 0,
            batch: Box::new(Batch::new(spec)),
            all_stats: bytemuck::zeroed_box(),
            clocks: [0; ROWS],
            columns: vec![[0; ROWS]; spec.shape().context.next_multiple_of(4)],
        })
    }

    /// Starts afresh on the rows whose bits are `bytes`, primed with `earlier`. No reset may fall among those rows.
    pub fn start(&mut self, earlier: &[u8], bytes: &[u8]) {
        let earlier = &earlier[earlier.len().saturating_sub(self.prime_bytes)..];
        self.first = 8 * earlier.len();
        self.state.clear();
        self.slots.clear();
        self.lookahead.start([earlier, bytes].concat(), &self.slots);
    }

    /// Completes a tile that has its labels, and its reference unless that is the mean of the gated columns. `numbers`
    /// counts its `stored` rows from the start. The rows before and between them are taken as skipped.
    #[inline(always)]
    pub fn read(&mut self, numbers: impl ExactSizeIterator<Item = usize>, stored: &[i8], mut tile: TileMut) {
        let rows = numbers.len();
        self.batch.read(stored, &mut tile);
        let labels = &tile.labels[..ROWS];
        self.state.measure(
            #[inline(always)]
            |row| (self.batch.reference(row), self.batch.specialist_leads[row], labels[row] == 1),
        );
        tile.means.copy_from_slice(&self.state.mean_values[..tile.means.len()]);
        for (row, number) in numbers.enumerate().take(ROWS) {
            while self.lookahead.position < self.first + number {
                let Step { places, bit, .. } = self.lookahead.next(&self.slots);
                self.slots.prime(places, bit);
                self.state.push(bit);
            }
            tile.partial[row] = self.state.text.partial;
            tile.last[row] = self.state.text.last_byte();
            self.visit(row, &stored[row * self.batch.row_bytes..]);
        }
        self.write_columns(stored);
        let width = tile.context.len() / ROWS;
        let context = bytemuck::cast_slice_mut::<i8, u8>(tile.context);
        // Four columns are transposed from lanes to rows at once.
        for (at, [first, second, third, fourth]) in (0..).step_by(4).zip(self.columns.as_chunks().0) {
            let mut words = [0; ROWS];
            for row in 0..ROWS {
                words[row] = first[row] | second[row] << 8 | third[row] << 16 | fourth[row] << 24;
            }
            let rows = context.chunks_exact_mut(width).zip(&words[..rows]);
            if at + 4 <= width {
                rows.for_each(|(row, word)| row[at..at + 4].copy_from_slice(&word.to_le_bytes()));
            } else {
                rows.for_each(|(row, word)| {
                    row[at..].iter_mut().zip(word.to_le_bytes()).for_each(|(to, from)| *to = from)
                });
            }
        }
    }

    /// Saves the state that a row of the batch reads, then updates the state with that row's bit.
    #[inline(always)]
    fn visit(&mut self, row: usize, stored: &[i8]) {
        let Step { places, has_collision, bit } = self.lookahead.next(&self.slots);
        let reference = self.batch.reference(row);
        let all_stats = &mut *self.all_stats;
        let outcome = reference.outcome(bit);
        let mut save = |context: usize, stats: &SlotStats| {
            let BatchStats { errors, recency, counts } = &mut all_stats[context];
            errors[row] = stats.errors;
            recency[row] = stats.recency;
            counts[row] = stats.counts;
        };
        self.clocks[row] = self.slots.now;
        if has_collision || !self.keyed.is_empty() {
            let places = &mut places.clone();
            self.keyed.locate(stored, places);
            self.slots.claim(places);
            (0..self.slots.contexts).for_each(|context| save(context, self.slots.stats(places.slots[context])));
            self.slots.record(places, &reference, &outcome, bit);
        } else {
            self.slots.visit(places, &reference, bit, save);
        }
        self.state.snapshot(row);
        self.state.record(row, &outcome);
        self.state.push(bit);
    }

    #[inline(always)]
    fn write_columns(&mut self, stored: &[i8]) {
        let Self { state, holders: [errors, recency, counts], sides, batch, all_stats, clocks, columns, .. } = self;
        let all_stats = &**all_stats;
        let mut rest = &mut columns[..];
        macro_rules! tables {
            ($($kind:ident),*) => {$(
                rest = quantise_columns(rest, $kind, #[inline(always)] |context, row| {
                    all_stats[context].$kind[row].columns(&RowView::new(&batch.reference(row), clocks[row]))
                });
            )*};
        }
        tables!(errors, recency, counts);
        if state.switches.spread {
            batch.find_spread();
        }
        rest = state.write(rest, |row| batch.reference(row), &batch.spread, quantise);
        let stored_at = |column: usize, row: usize| stored.get(row * batch.row_bytes + column).copied().unwrap_or(0);
        let value = |side: SideInput, row| [side.value(|column| stored_at(column, row), batch.reference(row).sign)];
        quantise_columns(rest, sides, value);
    }
}
