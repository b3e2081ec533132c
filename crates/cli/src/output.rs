//! Standard output: one result, as text for people or as JSON for scripts.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use comfy_table::{CellAlignment, Table, presets};
use mixtrain::support::took_standard_output;
use mixtrain::{BitRate, Family, Interval, Precision, StreamKind};
use serde::Serialize;
use serde_json::Value;

/// What a command found.
pub struct Output {
    json: Value,
    text: String,
    /// Makes the exit status 1, once the result has been printed.
    failure: Option<String>,
}

/// Makes each cost in bits per byte null, in and below an object that has `"has_text": false`.
fn withhold_bits_per_byte(value: &mut Value, has_text: bool) {
    let has_text = value["has_text"].as_bool().unwrap_or(has_text);
    for item in value.as_array_mut().into_iter().flatten() {
        withhold_bits_per_byte(item, has_text);
    }
    for (key, value) in value.as_object_mut().into_iter().flatten() {
        if !has_text && key.split('_').any(|word| word == "bpb") {
            *value = Value::Null;
        }
        withhold_bits_per_byte(value, has_text);
    }
}

impl Output {
    /// `paragraphs` that are empty are left out.
    pub fn new(json: impl Serialize, paragraphs: impl IntoIterator<Item = String>) -> Self {
        let paragraphs: Vec<String> = paragraphs.into_iter().filter(|text| !text.is_empty()).collect();
        let mut json = serde_json::json!(json);
        withhold_bits_per_byte(&mut json, true);
        Self { json, text: paragraphs.join("\n\n"), failure: None }
    }

    pub fn failing(self, failure: Option<String>) -> Self {
        Self { failure, ..self }
    }

    /// Prints to standard output, or to standard error if the command's file went there.
    pub fn print(self, json: bool) -> Result<()> {
        let text = if json { serde_json::to_string_pretty(&self.json)? } else { plain(&self.text) };
        let out: &mut dyn Write = if took_standard_output() { &mut io::stderr() } else { &mut io::stdout() };
        match writeln!(out, "{text}") {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            written => written.context("cannot write to standard output")?,
        }
        match self.failure {
            Some(failure) => bail!(failure),
            None => Ok(()),
        }
    }
}

/// `text` without the control characters with which a name from a file could send commands to a terminal.
pub fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// A table whose first column is names, and whose others are figures.
pub fn table<Row: Into<comfy_table::Row>>(
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(Vec::from_iter(header)).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index == 0 { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

/// A model's layers, with their counts and sizes.
pub fn families(families: &[Family]) -> String {
    let rows = families.iter().map(|family| [family.name.clone(), count(family.parameters), count(family.bytes)]);
    table(["family", "weights", "bytes"], rows)
}

/// A whole number with commas.
pub fn count(number: impl TryInto<u64>) -> String {
    indicatif::HumanCount(number.try_into().unwrap_or(0)).to_string()
}

/// A rounded number with commas and its sign.
pub fn signed_count(number: f64) -> String {
    format!("{}{}", if number < 0.0 { "-" } else { "+" }, count(number.abs().round() as u64))
}

/// The kind of stream that a result's `has_text` stands for.
pub fn kind(has_text: bool) -> StreamKind {
    if has_text { StreamKind::Text } else { StreamKind::Rows }
}

/// A result's `bpb`, ready to be shown.
pub fn rate(bpb: f64, has_text: bool) -> BitRate {
    BitRate(bpb, kind(has_text))
}

/// A table's heading over costs.
pub fn cost_heading(has_text: bool) -> String {
    format!("bits/{}", kind(has_text).unit())
}

/// The length of so many rows: in bytes, or in rows where the stream has no text.
pub fn length(rows: u64, has_text: bool) -> String {
    format!("{} {}s", count(rows / kind(has_text).unit_rows()), kind(has_text).unit())
}

pub fn percent(value: f64) -> String {
    format!("{value:+.3}%")
}

/// Both ends, or a dash where one block gives no interval.
pub fn interval(ends: Interval, show: impl Fn(f64) -> String) -> String {
    ends.map_or("-".into(), |[low, high]| format!("{} to {}", show(low), show(high)))
}

/// The type of a model's stored weights.
pub fn weight_type(precision: Precision, weight_bits: Option<u32>) -> String {
    weight_bits.filter(|&bits| bits < 8).map_or(precision.to_string(), |bits| format!("integers of {bits} bits"))
}
