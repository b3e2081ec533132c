//! The one list of the groups of inputs that a key switches on or off.

use serde::{Deserialize, Serialize};

/// Gives the list to a macro. An entry has the group's key in a spec and in a config, which in capitals is its macro in
/// the header; its columns; whether it needs the text; and the first version of the model file that has it. A new entry
/// goes last, under `#[serde(default, skip_serializing_if = "super::is_default")]`, so that the files of earlier models
/// stay as they are. The formulas are in `inputs/groups.rs`.
#[macro_export]
macro_rules! with_input_groups {
    ($define:ident) => {
        $define! {
            /// How the experts disagree.
            spread: columns = 4, needs_text = false, version = 1;
            /// The cost of the current byte and word so far, and what the specialist would have saved on them.
            spans: columns = 5, needs_text = true, version = 1;
        }
    };
}

/// An entry of that list.
#[derive(Clone, Copy, Debug)]
pub struct GroupEntry {
    pub key: &'static str,
    pub is_on: bool,
    pub columns: usize,
    pub needs_text: bool,
    pub version: u32,
}

macro_rules! define_switches {
    ($($(#[$meta:meta])* $key:ident: columns = $columns:literal, needs_text = $text:literal,
        version = $version:literal;)*) => {
        /// Which groups a model has.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct GroupSwitches {
            $($(#[$meta])* pub $key: bool,)*
        }

        impl GroupSwitches {
            /// Every group, in the order of the inputs.
            pub fn entries(self) -> impl Iterator<Item = GroupEntry> {
                [$(GroupEntry {
                    key: stringify!($key), is_on: self.$key, columns: $columns, needs_text: $text, version: $version
                }),*].into_iter()
            }

            pub fn active(self) -> impl Iterator<Item = GroupEntry> {
                self.entries().filter(|group| group.is_on)
            }
        }
    };
}
with_input_groups!(define_switches);
