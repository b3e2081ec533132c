//! A layout: what a trace's record holds, and where.

use std::path::Path;

use mixtrain_runtime::spec::{Column, Columns, Field, Role, Type, Unit};
use mixtrain_support::files::read_text;
use mixtrain_support::{At, Result};
use serde::Deserialize;

/// The name of the built-in layout.
pub const RES_V3: &str = "res_v3";
/// Logits in a `res_v3` record.
pub const SLOTS: usize = 26;
/// The slot that cmix leaves unused.
pub const DEAD_SLOT: u8 = 23;
const MAX_RECORD_BYTES: usize = 1 << 16;
const MAX_HEADER_BYTES: u64 = 1 << 30;

/// Some bits of one byte. It is set if any of them is.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Flag {
    pub offset: usize,
    pub mask: u8,
}

impl Flag {
    /// Its value in a record.
    #[inline(always)]
    pub fn of(self, record: &[u8]) -> bool {
        record[self.offset] & self.mask != 0
    }
}

/// The compressor's probability of a 1: an f32, or a u16 out of 65536.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct FinalP {
    pub offset: usize,
    #[serde(rename = "type")]
    pub kind: Type,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    name: String,
    offset: usize,
    #[serde(rename = "type")]
    kind: Type,
    count: Option<usize>,
    #[serde(default)]
    role: Role,
    unit: Option<Unit>,
    scale: Option<f32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    source: Option<String>,
    #[serde(default)]
    header_bytes: u64,
    record_bytes: usize,
    final_p: FinalP,
    bit: Flag,
    skip: Option<Flag>,
    columns: Vec<Group>,
}

/// A checked layout.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Layout {
    /// The compressor's name, when it is not cmix.
    pub source: Option<String>,
    pub header_bytes: u64,
    pub record_bytes: usize,
    pub final_p: FinalP,
    pub bit: Flag,
    pub skip: Option<Flag>,
    /// Set where cmix's LSTM overrode its mixer. Only `res_v3` has it.
    pub overridden: Option<Flag>,
    pub columns: Columns,
    /// Where each column is in a record.
    pub offsets: Vec<usize>,
}

impl Layout {
    /// `res_v3`, with the slots in use if they are not cmix's.
    pub fn res_v3(source: Option<String>, slots: Option<&[u8]>) -> Self {
        let cmix: Vec<u8> = (0..SLOTS as u8).filter(|&slot| slot != DEAD_SLOT).collect();
        let slots = slots.unwrap_or(&cmix);
        Self {
            source,
            header_bytes: 0,
            record_bytes: 4 + 2 * SLOTS,
            final_p: FinalP { offset: 0, kind: Type::U16 },
            bit: Flag { offset: 2, mask: 1 },
            skip: None,
            overridden: Some(Flag { offset: 2, mask: 2 }),
            columns: Columns(slots.iter().map(|&slot| Column::of_slot(slot)).collect()),
            offsets: slots.iter().map(|&slot| 4 + 2 * usize::from(slot)).collect(),
        }
    }

    /// Whether it is the built-in one.
    pub fn is_res_v3(&self) -> bool {
        self.overridden.is_some()
    }

    /// Reads a layout file. There is none to read for no path, or for the built-in layout's name.
    pub fn read(path: Option<&Path>) -> Result<Option<Self>> {
        let Some(path) = path.filter(|path| *path != Path::new(RES_V3)) else { return Ok(None) };
        let mut file: File = toml::from_str(&read_text(path, 1 << 20, "layout")?).at(path)?;
        file.source.get_or_insert_with(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        Self::new(file).map_err(|problem| format!("{problem}; correct the layout")).at(path).map(Some)
    }

    fn new(file: File) -> std::result::Result<Self, String> {
        let File { source, header_bytes, record_bytes, final_p, bit, skip, columns: groups } = file;
        if !(1..=MAX_RECORD_BYTES).contains(&record_bytes) || header_bytes > MAX_HEADER_BYTES {
            return Err(format!("record_bytes must be 1 to {MAX_RECORD_BYTES}, and header_bytes at most 1 GiB"));
        }
        if !matches!(final_p.kind, Type::F32 | Type::U16) {
            return Err("the type of final_p must be f32 or u16".into());
        }
        let (mut columns, mut offsets) = (Vec::new(), Vec::new());
        for Group { name, offset, kind, count, role, unit, scale } in groups {
            if !(1..=Columns::MAX - columns.len()).contains(&count.unwrap_or(1)) {
                return Err(format!("the count of {name:?} is 0, or passes the limit of {} columns", Columns::MAX));
            }
            if role == Role::Side && unit == Some(Unit::Probability) {
                return Err(format!("{name:?} is a side column, which is taken as it is and has no unit"));
            }
            let field = Field { kind, unit: unit.unwrap_or_default(), scale: scale.unwrap_or(1.0) };
            for at in 0..count.unwrap_or(1) {
                columns.push(Column::new(
                    if count.is_some() { format!("{name}.{at}") } else { name.clone() },
                    role,
                    field,
                ));
                offsets.push(offset.saturating_add(at * kind.bytes()));
            }
        }
        let columns = Columns(columns);
        columns.check()?;
        let layout =
            Self { source, header_bytes, record_bytes, final_p, bit, skip, overridden: None, columns, offsets };
        layout.check_places().map(|()| layout)
    }

    /// No field may leave the record, or share a bit with another.
    fn check_places(&self) -> std::result::Result<(), String> {
        let flags = [("bit", Some(self.bit)), ("skip", self.skip)];
        let flags = flags.into_iter().filter_map(|(name, flag)| Some((name.to_owned(), flag?.offset, 1, flag?.mask)));
        let columns = self.columns.iter().zip(&self.offsets);
        let columns = columns
            .map(|(column, &offset)| (format!("the column {:?}", column.name), offset, column.field.kind.bytes(), 255));
        let final_p = ("final_p".to_owned(), self.final_p.offset, self.final_p.kind.bytes(), 255);
        let fields: Vec<(String, usize, usize, u8)> = flags.chain([final_p]).chain(columns).collect();
        for (at, (name, offset, bytes, mask)) in fields.iter().enumerate() {
            let end = offset.saturating_add(*bytes);
            if *mask == 0 {
                return Err(format!("the mask of {name} is 0, which selects no bit"));
            }
            if end > self.record_bytes {
                return Err(format!(
                    "{name}, at offset {offset}, lies outside the record_bytes of {}",
                    self.record_bytes
                ));
            }
            let mut earlier = fields[..at].iter();
            if let Some(other) =
                earlier.find(|other| other.1 < end && *offset < other.1 + other.2 && other.3 & mask != 0)
            {
                return Err(format!("{name}, at offset {offset}, overlaps {}", other.0));
            }
        }
        Ok(())
    }
}
