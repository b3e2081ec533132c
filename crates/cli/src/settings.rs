//! Configs: the shipped ones, and reading a file with `--set` over it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use config::{File, FileFormat};
use mixtrain_data::files::read_text;
use mixtrain_data::{At, DataSet};
use mixtrain_train::config::Config;
use serde_json::{Value, json};

use crate::args::Assignment;

/// Each config of `configs/`, by name.
pub const SHIPPED: [(&str, &str); 5] = [
    ("linear", include_str!("../../../configs/linear.toml")),
    ("dense", include_str!("../../../configs/dense.toml")),
    ("replace", include_str!("../../../configs/replace.toml")),
    ("residual", include_str!("../../../configs/residual.toml")),
    ("enwik9", include_str!("../../../configs/enwik9.toml")),
];

/// The text of one of [`SHIPPED`].
pub fn shipped(name: &str) -> &'static str {
    SHIPPED.iter().find(|own| own.0 == name).expect("the name is a shipped config's").1
}

/// The flags that say what to train, and on what.
#[derive(clap::Args)]
pub struct ConfigArgs {
    /// A TOML or JSON config; `mixtrain init` writes one
    pub config: PathBuf,
    /// The data set's folder or manifest [default: data.path in the config]
    #[arg(long)]
    data: Option<PathBuf>,
    /// Override a config key, such as train.epochs=4
    #[arg(long, value_name = "KEY=VALUE", value_parser = crate::args::assignment)]
    set: Vec<Assignment>,
}

/// Lets `1e3` stand for a count. Keys that take a fraction take whole numbers too.
fn make_whole(value: &mut Value) {
    match value {
        Value::Object(keys) => keys.values_mut().for_each(make_whole),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number));
            *number = whole.map_or(number.clone(), |whole| (whole as u64).into());
        }
        _ => {}
    }
}

/// The config of these layers, the later over the earlier. Types are checked by serde alone, since
/// the `config` crate would round a fraction to fit a count.
fn resolve(layers: &[(String, FileFormat)]) -> Result<Config> {
    let sources: Vec<_> = layers.iter().map(|(text, format)| File::from_str(text, *format)).collect();
    let mut keys: Value = config::Config::builder().add_source(sources).build()?.try_deserialize()?;
    make_whole(&mut keys);
    serde_path_to_error::deserialize(keys).map_err(|error| anyhow!("{error}; correct it"))
}

/// An assignment as a JSON layer. A value that is not TOML, such as a bare word, is a string.
fn layer((key, text): &Assignment) -> (String, FileFormat) {
    let typed = text.parse::<toml::Value>().ok().filter(|value| key != "data.path" || value.is_str());
    let value = typed.map_or(json!(text), |value| json!(value));
    (key.rsplit('.').fold(value, |inner, name| json!({name: inner})).to_string(), FileFormat::Json)
}

impl ConfigArgs {
    /// The file, then `--set`, then `more`, then `--data`.
    pub fn load(&self, more: &[Assignment]) -> Result<Config> {
        let path = &self.config;
        let format = if is_json(path) { FileFormat::Json } else { FileFormat::Toml };
        let mut layers = vec![(read_text(path, 1 << 20, "config")?, format)];
        let mut config = resolve(&layers).at(path)?;
        let own_data = config.data.path.clone();
        for assignment @ (key, value) in self.set.iter().chain(more) {
            layers.push(layer(assignment));
            config = resolve(&layers).with_context(|| format!("cannot set {key}={value}"))?;
        }
        if self.set.iter().chain(more).all(|(key, _)| key != "data.path") {
            config.data.path = own_data.map(|data| path.with_file_name("").join(data));
        }
        config.data.path = self.data.clone().or(config.data.path);
        config.check().at(path)?;
        Ok(config)
    }

    pub fn open_data(&self, config: &Config) -> Result<DataSet> {
        let path = config.data.path.as_ref().ok_or("names no data set; give --data, or set data.path");
        Ok(DataSet::open(path.at(&self.config)?)?)
    }

    /// A folder under `runs`, named after the config.
    pub fn default_out(&self, suffix: &str) -> PathBuf {
        let mut name = self.config.file_stem().unwrap_or_default().to_owned();
        name.push(suffix);
        Path::new("runs").join(name)
    }
}

pub fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}
