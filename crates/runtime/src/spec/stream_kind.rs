//! Whether a stream has its text.

use serde::{Serialize, Serializer};

/// What a stream's rows are. Flattened into a result, it gives the JSON key `has_text`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamKind {
    /// Every bit of a text, eight to a byte.
    #[default]
    Text,
    /// Some bits of an unknown text. Stored offsets and sizes count eight such rows as a byte.
    Rows,
}

impl StreamKind {
    /// Whether it is [`Self::Text`].
    pub fn is_text(self) -> bool {
        self == Self::Text
    }

    /// The unit in which sizes and costs are shown, `byte` or `row`.
    pub fn unit(self) -> &'static str {
        if self.is_text() { "byte" } else { "row" }
    }

    /// The rows in that unit.
    pub fn unit_rows(self) -> u64 {
        if self.is_text() { 8 } else { 1 }
    }
}

impl Serialize for StreamKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("has_text", self.is_text())])
    }
}
