//! The layout file's TOML, and the checks on it.

use std::collections::BTreeSet;

use mixtrain_runtime::ProbabilityBits;
use mixtrain_runtime::spec::{Column, Columns, Field, Role, Type, Unit};
use mixtrain_support::{Result, bail, ensure};
use serde::Deserialize;

use super::{Coverage, FINAL_P, FinalP, Flag, Layout, Location, Place, Position, Rival, Second};

const MAX_RECORD_BYTES: usize = 1 << 16;
const MAX_HEADER_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Which {
    #[default]
    Trace,
    Second,
}

/// Columns of one kind, side by side.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    #[serde(default)]
    file: Which,
    offset: usize,
    #[serde(rename = "type")]
    kind: Type,
    count: Option<usize>,
    #[serde(default)]
    role: Role,
    unit: Option<Unit>,
    scale: Option<f32>,
    #[serde(default)]
    vouched: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFinalP {
    offset: usize,
    #[serde(rename = "type")]
    kind: Type,
    bits: Option<ProbabilityBits>,
    #[serde(default)]
    vouched: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRival {
    name: Option<String>,
    offset: usize,
    #[serde(rename = "type")]
    kind: Type,
    bits: Option<ProbabilityBits>,
    #[serde(default)]
    packed_bytes: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub source: Option<String>,
    prize: Option<bool>,
    #[serde(default)]
    header_bytes: u64,
    record_bytes: usize,
    #[serde(default)]
    rows: Coverage,
    final_p: WrittenFinalP,
    rival: Option<WrittenRival>,
    bit: Flag,
    skip: Option<Flag>,
    new_stream: Option<Flag>,
    place: Option<Place>,
    position: Option<Position>,
    second: Option<Second>,
    columns: Vec<Group>,
}

/// The bits of a record that one field occupies.
struct Span {
    name: String,
    offset: usize,
    bytes: usize,
    mask: u8,
}

impl Span {
    fn whole(name: impl Into<String>, offset: usize, bytes: usize) -> Self {
        Self { name: name.into(), offset, bytes, mask: 255 }
    }
}

/// No span may leave the record, or share a bit with another.
fn check_spans(spans: &[Span], record_bytes: usize) -> Result<()> {
    for (at, Span { name, offset, bytes, mask }) in spans.iter().enumerate() {
        let end = offset.saturating_add(*bytes);
        ensure!(*mask != 0, "the mask of {name} is 0, which selects no bit");
        ensure!(end <= record_bytes, "{name}, at offset {offset}, lies outside the record_bytes of {record_bytes}");
        let overlaps =
            |other: &&Span| other.offset < end && *offset < other.offset + other.bytes && other.mask & mask != 0;
        if let Some(other) = spans[..at].iter().find(overlaps) {
            bail!("{name}, at offset {offset}, overlaps {}", other.name);
        }
    }
    Ok(())
}

fn check_fields(layout: &Layout) -> Result<()> {
    let columns_in = |is_in_second: bool| {
        let own = layout.columns.iter().zip(&layout.locations).filter(move |(_, at)| at.is_in_second == is_in_second);
        own.map(|(column, at)| {
            Span::whole(format!("the column {:?}", column.name), at.offset, column.field.kind.bytes())
        })
    };
    let fixed = || {
        let flags = [("bit", Some(layout.bit)), ("skip", layout.skip), ("new_stream", layout.new_stream)];
        let span = |name, Flag { offset, mask }| Span { mask, ..Span::whole(name, offset, 1) };
        let flags = flags.into_iter().filter_map(move |(name, flag)| Some(span(name, flag?)));
        let position = layout.position.map(|position| Span::whole("position", position.offset, position.bytes()));
        let probabilities = layout.probabilities().map(|(name, p)| Span::whole(name, p.offset, p.kind.bytes()));
        flags.chain(probabilities).chain(position)
    };
    check_spans(&Vec::from_iter(fixed().chain(columns_in(false))), layout.record_bytes)?;
    // The bit's place may be one of a run of columns too.
    let place = layout.place.map(|place| Span::whole("place", place.offset, place.kind.bytes()));
    check_spans(&Vec::from_iter(fixed().chain(place)), layout.record_bytes)?;
    check_spans(&Vec::from_iter(columns_in(true)), layout.second.map_or(0, |second| second.record_bytes))
}

impl Group {
    fn field(&self) -> Field {
        let field = Field { kind: self.kind, unit: self.unit.unwrap_or_default(), scale: self.scale.unwrap_or(1.0) };
        // A model rounds a logit to steps of this size. With a step that differs in the last digit, the writer would
        // round a few values the other way, and the trace would not be what the header sees.
        let step = Column::step(self.role);
        let is_step = self.role.is_prediction() && field.unit == Unit::Logit && (field.scale / step - 1.0).abs() < 1e-5;
        if is_step { Field { scale: step, ..field } } else { field }
    }

    fn check(&self, has_second: bool, columns_before: usize) -> Result<()> {
        let Self { name, role, .. } = self;
        let fits = (1..=Columns::MAX - columns_before).contains(&self.count.unwrap_or(1));
        ensure!(fits, "the count of {name:?} is 0, or passes the limit of {} columns", Columns::MAX);
        let is_unit_allowed = role.is_prediction() || self.unit != Some(Unit::Probability);
        ensure!(is_unit_allowed, "{name:?} is a {role} column, which is taken as it is and has no unit");
        let is_place = *role == Role::Place;
        ensure!(!is_place, "{name:?} has the role place; give the bit's place as place = {{ offset, type }}");
        ensure!(*role != Role::Online, "{name:?} has the role online, which only a model's own mixers can have");
        let has_file = self.file == Which::Trace || has_second;
        ensure!(has_file, "{name:?} is in the second file, which needs a [second] table");
        Ok(())
    }
}

/// The field of the probability that the layout calls `key`.
fn probability(key: &str, offset: usize, kind: Type, bits: Option<ProbabilityBits>) -> Result<FinalP> {
    let bits = match (kind, bits) {
        (Type::F32 | Type::U32, Some(bits)) => bits,
        (Type::F32, None) | (Type::U16, None | Some(ProbabilityBits::NARROW)) => ProbabilityBits::NARROW,
        (Type::U32, None) => bail!("a {key} of the type u32 needs its bits, from 16 to 31"),
        _ => bail!("the type of {key} must be f32, u32, or u16 with 16 bits"),
    };
    Ok(FinalP { offset, kind, bits })
}

impl WrittenRival {
    fn checked(self) -> Result<(Rival, FinalP)> {
        let rival = Rival { name: self.name.unwrap_or("the rival".into()), packed_bytes: self.packed_bytes as usize };
        Ok((rival, probability("rival", self.offset, self.kind, self.bits)?))
    }
}

impl File {
    pub fn into_layout(self) -> Result<Layout> {
        let second = self.second.map(|second| (second.header_bytes, second.record_bytes));
        for (header_bytes, record_bytes) in [(self.header_bytes, self.record_bytes)].into_iter().chain(second) {
            let fits = (1..=MAX_RECORD_BYTES).contains(&record_bytes) && header_bytes <= MAX_HEADER_BYTES;
            ensure!(fits, "record_bytes must be 1 to {MAX_RECORD_BYTES}, and header_bytes at most 1 GiB");
        }
        ensure!(self.second.is_none_or(|second| second.every_rows != 0), "second.every_rows must be at least 1");
        let mut layout = Layout {
            source: self.source,
            prize: self.prize,
            header_bytes: self.header_bytes,
            record_bytes: self.record_bytes,
            rows: self.rows,
            final_p: probability(FINAL_P, self.final_p.offset, self.final_p.kind, self.final_p.bits)?,
            rival: self.rival.map(WrittenRival::checked).transpose()?,
            bit: self.bit,
            skip: self.skip,
            new_stream: self.new_stream,
            overridden: None,
            place: self.place,
            position: self.position,
            second: self.second,
            columns: Columns(Vec::new()),
            locations: Vec::new(),
            vouched: BTreeSet::from_iter(self.final_p.vouched.then(|| FINAL_P.into())),
            proved: false,
        };
        for group in self.columns {
            group.check(self.second.is_some(), layout.columns.len())?;
            let field = group.field();
            for at in 0..group.count.unwrap_or(1) {
                let name = group.count.map_or(group.name.clone(), |_| format!("{}.{at}", group.name));
                let offset = group.offset.saturating_add(at * group.kind.bytes());
                layout.vouched.extend(group.vouched.then(|| name.clone()));
                layout.columns.0.push(Column::new(name, group.role, field));
                layout.locations.push(Location { is_in_second: group.file == Which::Second, offset });
            }
        }
        layout.columns.check()?;
        check_fields(&layout).map(|()| layout)
    }
}
