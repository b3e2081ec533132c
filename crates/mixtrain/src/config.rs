//! Configs: reading a file with `--set` over it, and writing out the shipped ones.

use std::path::{Path, PathBuf};

use mixtrain_data::layout;
use mixtrain_support::files::{is_json, read_text};
use mixtrain_support::guard::{Guard, Kind};
use mixtrain_support::replace::replace;
use mixtrain_support::{At, Error, Result, ensure, ensure_at};
use mixtrain_train::config::{Config as Settings, Train};
use serde::Serialize;
use serde_json::Value;

use crate::keys;

/// What to train, on what, and how. `docs/training.md` describes each key.
#[derive(Clone, Debug)]
pub struct Config {
    /// The file, for messages, and the folder that its relative paths start from.
    file: PathBuf,
    keys: Value,
    /// The keys that were set over the file, in order.
    assigned: Vec<String>,
    data: Vec<PathBuf>,
    val_data: Vec<PathBuf>,
}

impl Config {
    /// The name and the text of each config in `configs/`.
    pub const SHIPPED: &[(&str, &str)] = &[
        ("linear", include_str!("../configs/linear.toml")),
        ("dense", include_str!("../configs/dense.toml")),
        ("replace", include_str!("../configs/replace.toml")),
        ("residual", include_str!("../configs/residual.toml")),
        ("adaptive", include_str!("../configs/adaptive.toml")),
        ("in-sample", include_str!("../configs/in-sample.toml")),
        ("cmix-lex", include_str!("../configs/cmix-lex.toml")),
        ("cmix-lex-wide", include_str!("../configs/cmix-lex-wide.toml")),
        ("wide", include_str!("../configs/wide.toml")),
        ("mixers", include_str!("../configs/mixers.toml")),
        ("enwik9", include_str!("../configs/enwik9.toml")),
        ("cmix-neif-head", include_str!("../configs/cmix-neif-head.toml")),
        ("paq8px-head", include_str!("../configs/paq8px-head.toml")),
    ];

    fn new(text: &str, file: &Path) -> Result<Self> {
        let keys = match is_json(file) {
            true => serde_json::from_str(text).at(file)?,
            false => keys::from_toml(text.parse::<toml::Table>().at(file)?.into(), "").at(file)?,
        };
        keys::typed(&keys).at(file)?;
        Ok(Self { file: file.into(), keys, assigned: Vec::new(), data: Vec::new(), val_data: Vec::new() })
    }

    /// Reads a TOML file, or a JSON one if its name ends in `.json`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(&read_text(path.as_ref(), 1 << 20, "config")?, path.as_ref())
    }

    /// Reads the text of a TOML config.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(text, Path::new("the config"))
    }

    /// One of [`Self::SHIPPED`].
    pub fn shipped(name: &str) -> Result<Self> {
        let found = Self::SHIPPED.iter().find(|own| own.0 == name);
        Self::parse(found.ok_or_else(|| Error::invalid(format!("no shipped config is named {name:?}")))?.1)
    }

    /// Sets a key such as `train.epochs` to a TOML value, or to a bare word.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        keys::set(&mut self.keys, key, value)?;
        self.assigned.push(key.into());
        Ok(self)
    }

    /// Trains and validates on these data sets, in place of `data.path` and `data.more`.
    pub fn data<P: Into<PathBuf>>(self, paths: impl IntoIterator<Item = P>) -> Self {
        Self { data: paths.into_iter().map(Into::into).collect(), ..self }
    }

    /// Also validates on these data sets, in place of `data.val_only`.
    pub fn val_data<P: Into<PathBuf>>(self, paths: impl IntoIterator<Item = P>) -> Self {
        Self { val_data: paths.into_iter().map(Into::into).collect(), ..self }
    }

    pub(crate) fn file(&self) -> &Path {
        &self.file
    }

    /// Every key's value, checked.
    pub(crate) fn resolve(&self) -> Result<Settings> {
        let file = &self.file;
        let mut keys = self.keys.clone();
        for (key, value) in Train::IN_SAMPLE_DEFAULTS {
            if self.keys["train"]["in_sample"] == true && self.keys["train"][key].is_null() {
                keys["train"][key] = value.into();
            }
        }
        let mut settings = keys::typed(&keys).at(file)?;
        let last_set = |key: &str| self.assigned.iter().rposition(|own| own == key);
        let short_form = last_set("model.width").max(last_set("model.body"));
        let has_effect = settings.model.layers.is_none() || short_form <= last_set("model.layers");
        ensure!(has_effect, "model.body and model.width do nothing beside model.layers; set that instead");
        let data = &mut settings.data;
        let lists = [data.path.as_mut_slice(), &mut data.more[..], &mut data.val_only[..]];
        for (key, paths) in ["data.path", "data.more", "data.val_only"].into_iter().zip(lists) {
            let own = paths.iter_mut().filter(|_| last_set(key).is_none());
            own.for_each(|path| *path = file.with_file_name("").join(&path));
        }
        if let [first, more @ ..] = &self.data[..] {
            data.path = Some(first.clone());
            data.more = more.to_vec();
        }
        if !self.val_data.is_empty() {
            data.val_only.clone_from(&self.val_data);
        }
        settings.check().at(file)?;
        ensure_at!(settings.data.path.is_some(), file, "names no data set; give `data`, or set data.path");
        Ok(settings)
    }
}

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
