//! The `[features]` table: groups of inputs, the contexts, and the letters of a word.

use std::collections::BTreeSet;

use mixtrain_runtime::spec::{Atom, Columns, Features, GroupSwitches, Mean, Role, Source, StreamKind, Table};
use mixtrain_support::{Error, Result, bail};
use serde::{Deserialize, Serialize};

/// The running means: source, rows remembered, gain.
const MEANS: [(Source, f32, f32); 10] = [
    (Source::Miss, 1.0, 2.0),
    (Source::Cost, 1.0, 4.0),
    (Source::Cost, 4.0, 8.0),
    (Source::Cost, 16.0, 8.0),
    (Source::Cost, 128.0, 8.0),
    (Source::Cost, 2048.0, 8.0),
    (Source::Surprise, 4.0, 4.0),
    (Source::Surprise, 16.0, 8.0),
    (Source::Surprise, 128.0, 24.0),
    (Source::Surprise, 2048.0, 100.0),
];

fn yes() -> bool {
    true
}

/// A part of a context's key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a name such as \"byte1\", \"word\" or that of a context column")]
pub enum KeyPart {
    /// A part of the preceding text, such as a byte or a word.
    Text(Atom),
    /// A context column by its name, or either kind after `column:` or `text:`.
    Column(String),
}

/// The part of the text that has this name, in any case.
fn atom_named(name: &str) -> Option<Atom> {
    serde_json::from_value(name.to_lowercase().into()).ok()
}

/// One context, and the kinds of column that it gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Context {
    pub key: BTreeSet<KeyPart>,
    #[serde(default = "yes")]
    pub errors: bool,
    #[serde(default = "yes")]
    pub recency: bool,
    #[serde(default = "yes")]
    pub counts: bool,
}

impl Context {
    /// Its table. A config's names may be in any case, so a column's own spelling is taken from `columns`.
    fn table(&self, groups: &Groups, columns: &Columns) -> Table {
        let mut table = Table {
            key: BTreeSet::new(),
            key_columns: Vec::new(),
            errors: self.errors && groups.errors,
            recency: self.recency && groups.recency,
            counts: self.counts && groups.counts,
        };
        for part in &self.key {
            match part {
                KeyPart::Text(atom) => drop(table.key.insert(*atom)),
                KeyPart::Column(name) if let Some(atom) = name.strip_prefix("text:").and_then(atom_named) => {
                    table.key.insert(atom);
                }
                KeyPart::Column(name) => {
                    let name = name.strip_prefix("column:").unwrap_or(name);
                    let spelling = columns.names().into_iter().find(|own| own.to_lowercase() == name.to_lowercase());
                    table.key_columns.push(spelling.unwrap_or(name).into());
                }
            }
        }
        table
    }
}

/// A byte, or a range of them: a number, or text such as `"_"`, `"a-z"` or `"0x80-0xff"`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a byte from 0 to 255, or a range such as \"a-z\" or \"0x80-0xff\"")]
pub enum Letters {
    Byte(u8),
    Text(String),
}

impl Letters {
    fn range(&self) -> Result<[u8; 2]> {
        let text = match self {
            Self::Byte(byte) => return Ok([*byte; 2]),
            Self::Text(text) => text.as_str(),
        };
        let byte = |text: &str| match (text.as_bytes(), text.strip_prefix("0x")) {
            (&[byte], _) => Some(byte),
            (_, Some(digits)) => u8::from_str_radix(digits, 16).ok(),
            _ => text.parse().ok(),
        };
        let (first, last) = text.split_once('-').filter(|_| text != "-").unwrap_or((text, text));
        let range = byte(first).zip(byte(last)).filter(|(first, last)| first <= last);
        let wrong = || format!(r#"letters has {text:?}, which is not like "_", "a-z" or "0x80-0xff""#);
        range.map(Into::into).ok_or_else(|| Error::Invalid(wrong()))
    }
}

fn default_contexts() -> Vec<Context> {
    use Atom::{Byte1, Byte2, Byte3, PreviousWord, Word};
    // Key, errors and recency.
    let contexts: [(&[Atom], bool, bool); _] = [
        (&[Byte1], true, true),
        (&[Byte1, Byte2], true, true),
        (&[Word], true, true),
        (&[], true, false),
        (&[PreviousWord], true, false),
        (&[Word, PreviousWord], true, false),
        (&[Byte1, Byte2, Byte3], false, false),
    ];
    let parts = |key: &[Atom]| key.iter().copied().map(KeyPart::Text).collect();
    contexts.map(|(key, errors, recency)| Context { key: parts(key), errors, recency, counts: true }).into()
}

macro_rules! define_table {
    ($($(#[$meta:meta])* $key:ident: columns = $columns:literal, needs_text = $text:literal,
        version = $version:literal;)*) => {
        /// The table. `docs/training.md` describes each key.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Groups {
            pub costs: bool,
            pub bytes: bool,
            pub orders: bool,
            pub words: bool,
            pub errors: bool,
            pub recency: bool,
            pub counts: bool,
            $(pub $key: bool,)*
            #[serde(rename = "turned")]
            pub signed_sides: bool,
            pub table_bits: u32,
            pub contexts: Vec<Context>,
            pub letters: Vec<Letters>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub specialist: Option<String>,
        }

        impl Groups {
            /// Asks `is_on` about each switch, in the order of the fields.
            pub fn switched(mut is_on: impl FnMut() -> bool) -> Self {
                Self {
                    costs: is_on(),
                    bytes: is_on(),
                    orders: is_on(),
                    words: is_on(),
                    errors: is_on(),
                    recency: is_on(),
                    counts: is_on(),
                    $($key: is_on(),)*
                    signed_sides: true,
                    table_bits: 20,
                    contexts: default_contexts(),
                    letters: ["a-z", "0x80-0xff"].map(|text| Letters::Text(text.into())).into(),
                    specialist: None,
                }
            }

            fn switches(&self, kind: StreamKind) -> GroupSwitches {
                GroupSwitches { $($key: self.$key && (kind.is_text() || !$text),)* }
            }
        }
    };
}
mixtrain_runtime::with_input_groups!(define_table);

impl Default for Groups {
    fn default() -> Self {
        Self::all(true)
    }
}

impl Groups {
    /// Every group on, or every group off.
    pub fn all(on: bool) -> Self {
        Self::switched(|| on)
    }

    /// Refuses a key whose name is both a part of the text and a context column. The default keys mean the text.
    pub fn check_unambiguous(&self, columns: &Columns) -> Result<()> {
        let is_in_key = |atom: Atom| self.contexts.iter().any(|context| context.key.contains(&KeyPart::Text(atom)));
        let mut contexts = columns.iter().filter(|column| column.role == Role::Context).map(|column| &column.name);
        match contexts.find(|name| atom_named(name).is_some_and(is_in_key)) {
            Some(name) if self.contexts != Self::default().contexts => bail!(
                "a key of features.contexts has {name:?}, which is both a context column and a part of the text; write \
                 \"column:{name}\" or \"text:{name}\""
            ),
            _ => Ok(()),
        }
    }

    /// The inputs of each group that is switched on and that the data supports. `specialist` is the data set's own,
    /// which is used unless the config names one.
    pub fn features(&self, columns: &Columns, kind: StreamKind, specialist: Option<String>) -> Result<Features> {
        let is_on = |table: &Table| {
            let is_switched_on = if table.key.iter().any(|atom| atom.is_word()) { self.words } else { self.orders };
            let needs_text = !table.key.is_empty() || table.key_columns.is_empty();
            is_switched_on && table.columns() > 0 && (kind.is_text() || !needs_text)
        };
        let mut tables: Vec<Table> =
            self.contexts.iter().map(|context| context.table(self, columns)).filter(is_on).collect();
        tables.sort_by_key(|table| !table.key_columns.is_empty());
        let means = MEANS.into_iter().filter(|_| self.costs);
        let features = Features {
            means: means.map(|(source, rows, gain)| Mean { source, rate: 1.0 / rows, gain }).collect(),
            byte_inputs: self.bytes && kind.is_text(),
            tables,
            table_bits: self.table_bits,
            groups: self.switches(kind),
            letters: self.letters.iter().map(Letters::range).collect::<Result<_, _>>()?,
            specialist: self.specialist.clone().or(specialist),
            has_signed_sides: self.signed_sides && columns.iter().any(|column| column.role == Role::Side),
            lacks_text: !kind.is_text(),
            place_inputs: self.bytes && columns.place().is_some(),
        };
        features.check().map(|()| features)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn letters_are_read_as_people_write_them() {
        let range = |text: &str| Letters::Text(text.into()).range().ok();
        let sound = ["a-z", "0-9", "0x80-0xFF", "128-255", "-", "_"].map(range);
        assert_eq!(sound, [[97, 122], [48, 57], [128, 255], [128, 255], [45, 45], [95, 95]].map(Some));
        assert_eq!(["z-a", "", "abc", "é", "0x100"].map(range), [None; 5]);
        let features = Groups::default().features(&Columns(Vec::new()), StreamKind::Text, None).unwrap();
        assert_eq!(features.letters, Features::CMIX_LETTERS);
    }
}
