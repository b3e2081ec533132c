//! Recordings whose every value a test can change before they are written as a trace and its layout.

use std::collections::HashMap;

use mixtrain_data::DataSet;
use mixtrain_train::random::Random;

use crate::site::{CONFIG, Site};

pub fn squash(logit: f64) -> f64 {
    1.0 / (1.0 + (-logit).exp())
}

pub fn stretch(p: f64) -> f64 {
    (p / (1.0 - p)).ln()
}

/// A draw from 0 to 1.
pub fn uniform(random: &mut Random) -> f64 {
    0.5 + 0.5 * f64::from(random.signed())
}

#[derive(Clone)]
pub struct Row {
    pub bit: bool,
    pub p: f64,
    pub is_skipped: bool,
    /// The bit's offset in its stream.
    pub position: u32,
    pub values: Vec<f32>,
}

#[derive(Clone)]
pub struct Recording {
    /// Those of `final_p`.
    pub bits: u32,
    /// Each column's name, and the rest of its keys in the layout.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<Row>,
}

/// The keys that a layout may add for the other fields of a record.
pub const SKIP: &str = "skip = { offset = 0, mask = 2 }\n";
pub const NEW_STREAM: &str = "new_stream = { offset = 0, mask = 4 }\n";
pub const CODED: &str = "rows = \"coded\"\n";
pub const PLACE: &str = "place = { offset = 1, type = \"u8\" }\n";
pub const POSITION: &str = "position = { offset = 8, type = \"u32\" }\n";

impl Recording {
    fn new(experts: &str, count: usize, rows: impl Iterator<Item = (bool, f64, Vec<f32>)>) -> Self {
        let row = |(position, (bit, p, values))| Row { bit, p, is_skipped: false, position, values };
        let columns = (0..count).map(|at| (format!("{experts}.{at}"), String::new())).collect();
        Self { bits: 16, columns, rows: (0..).zip(rows).map(row).collect() }
    }

    /// A real, tiny compressor on `text`: counts of orders 0 to 3, under a mixer that learns as it goes.
    pub fn of_text(text: &[u8]) -> Self {
        let mut counts: HashMap<(usize, &[u8], u32), [f64; 2]> = HashMap::new();
        let mut weights = [0.3; 4];
        let row = |row: usize| {
            let at = row / 8;
            let partial = (256 + u32::from(text[at])) >> (8 - row % 8);
            let bit = text[at] >> (7 - row % 8) & 1 == 1;
            let logits: [f64; 4] = std::array::from_fn(|order| {
                let own = counts.entry((order, &text[at.saturating_sub(order)..at], partial)).or_insert([0.3; 2]);
                let logit = (own[1] / own[0]).ln();
                own[usize::from(bit)] += 1.0;
                logit
            });
            let p = squash(logits.iter().zip(weights).map(|(logit, weight)| logit * weight).sum());
            for (weight, logit) in weights.iter_mut().zip(logits) {
                *weight += 0.01 * (f64::from(u8::from(bit)) - p) * logit;
            }
            (bit, p, logits.map(|logit| logit as f32).into())
        };
        Self::new("order", 4, (0..8 * text.len()).map(row))
    }

    /// Random bits whose `final_p` is their true probability, beside noisy copies of it. No model can save anything.
    pub fn calibrated(seed: u64, bytes: usize, experts: usize) -> Self {
        let mut random = Random::new(seed, 2);
        let row = |_| {
            let logit = 4.0 * random.signed();
            let p = squash(logit.into());
            (uniform(&mut random) < p, p, (0..experts).map(|_| logit + 0.5 * random.signed()).collect())
        };
        Self::new("expert", experts, (0..8 * bytes).map(row))
    }

    /// Two blocks of the real Wikipedia recording, with cmix's final mixer in the last column.
    pub fn real(site: &Site) -> Self {
        let blocks = DataSet::open(&site.path("wikipedia")).unwrap().open_blocks(&[1, 3]).unwrap();
        let rows = blocks.iter().flat_map(|block| {
            let p = |row: usize| f64::from(block.final_p()[row]) / 65536.0;
            (0..block.rows()).map(move |row| (block.labels()[row] == 1, p(row), block.logits(row).unwrap().collect()))
        });
        let mut recording = Self::new("mixer", 25, rows);
        recording.columns[23].0 = "lstm".into();
        recording.columns[24] = ("final".into(), "role = \"final\"".into());
        recording
    }

    pub fn with_column(mut self, name: &str, keys: &str, mut value: impl FnMut(&Row) -> f32) -> Self {
        self.columns.push((name.into(), keys.into()));
        self.with_rows(|row| row.values.push(value(row)))
    }

    pub fn with_rows(mut self, change: impl FnMut(&mut Row)) -> Self {
        self.rows.iter_mut().for_each(change);
        self
    }

    /// The rows beyond a logit of `limit` are skipped.
    pub fn skipping_beyond(self, limit: f64) -> Self {
        self.with_rows(|row| row.is_skipped = stretch(row.p).abs() > limit)
    }

    /// The skipped rows have no record.
    pub fn coded_only(mut self) -> Self {
        self.rows.retain(|row| !row.is_skipped);
        self
    }

    pub fn trace(&self) -> Vec<u8> {
        let scale = f64::from(1u32 << self.bits);
        let record = |row: &Row| {
            let flags = u8::from(row.bit) + 2 * u8::from(row.is_skipped) + 4 * u8::from(row.position == 0);
            let final_p = (row.p * scale).round().clamp(1.0, scale - 1.0) as u32;
            let fields = [[flags, row.position as u8 % 8, 0, 0], final_p.to_le_bytes(), row.position.to_le_bytes()];
            fields.into_iter().chain(row.values.iter().map(|value| value.to_le_bytes())).flatten().collect::<Vec<u8>>()
        };
        self.rows.iter().flat_map(record).collect()
    }

    pub fn layout(&self, keys: &str) -> String {
        let column = |(at, (name, keys)): (usize, &(String, String))| {
            format!("[[columns]]\nname = {name:?}\noffset = {}\ntype = \"f32\"\n{keys}\n", 12 + 4 * at)
        };
        format!(
            "source = \"made up\"\nrecord_bytes = {}\nfinal_p = {{ offset = 4, type = \"u32\", bits = {} }}\n\
             bit = {{ offset = 0, mask = 1 }}\n{keys}{}",
            12 + 4 * self.columns.len(),
            self.bits,
            self.columns.iter().enumerate().map(column).collect::<String>()
        )
    }

    /// Writes the trace `name` and the layout `name.toml`, and returns the arguments that name both.
    pub fn write(&self, site: &Site, name: &str, keys: &str) -> String {
        site.write(name, self.trace());
        site.write(&format!("{name}.toml"), self.layout(keys));
        format!("{name} --layout {name}.toml")
    }

    /// A site with this `trace`, its `data`, and `tiny.toml`.
    pub fn packed(&self, keys: &str) -> Site {
        let site = Site::empty();
        site.json(&format!("pack {} --out data", self.write(&site, "trace", keys)));
        site.write("tiny.toml", CONFIG);
        site
    }
}
