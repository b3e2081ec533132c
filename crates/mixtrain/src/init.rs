//! Writing out a shipped config or layout.

use std::path::{Path, PathBuf};

use mixtrain_data::layout;
use mixtrain_support::guard::{Guard, Kind};
use mixtrain_support::replace::replace;
use mixtrain_support::{Error, Result};
use serde::Serialize;

use crate::config::Config;

/// What [`init`] wrote.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Written {
    /// The name of the config or layout.
    pub name: String,
    /// The file.
    pub path: String,
    /// Whether it is a layout.
    #[serde(skip)]
    pub is_layout: bool,
}

/// The name and the text of each shipped config, and then of each shipped layout.
pub fn shipped() -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    Config::SHIPPED.iter().chain(layout::SHIPPED)
}

/// Writes one of the [`shipped`] files to `out`, or by default to `NAME.toml`. It replaces no other file.
pub fn init(name: &str, out: Option<&Path>) -> Result<Written> {
    let unknown = || Error::invalid(format!("no shipped config or layout is named {name:?}"));
    let text = shipped().find(|own| own.0 == name).ok_or_else(unknown)?.1;
    let path = out.map_or(format!("{name}.toml").into(), PathBuf::from);
    let kind = Kind { name: "this file, unchanged", matches: &|old| old == text.as_bytes() };
    Guard::new::<PathBuf>([]).check_output(&path, &kind)?;
    replace(&path, text)?;
    let is_layout = layout::SHIPPED.iter().any(|own| own.0 == name);
    Ok(Written { name: name.into(), path: path.to_string_lossy().into(), is_layout })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_layout_has_the_name_of_a_config() {
        let names: std::collections::BTreeSet<&str> = super::shipped().map(|own| own.0).collect();
        assert_eq!(names.len(), super::shipped().count());
    }
}
