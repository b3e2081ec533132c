//! A config as a tree of keys, and `KEY=VALUE` over it.

use mixtrain_support::{Error, Result, bail, ensure, requoted};
use mixtrain_train::config::Config as Settings;
use serde_json::{Map, Value, json};

/// Keys whose values are names, which may be written in any case.
const NAMES: [&str; 3] = ["mode", "body", "key"];
/// Keys whose value is text, even if it looks like a number.
const TEXTS: [&str; 3] = ["data.path", "data.credit", "features.specialist"];

/// TOML as JSON, which has no NaN or infinity. `key` is where the value stands.
pub fn from_toml(value: toml::Value, key: &str) -> Result<Value> {
    Ok(match value {
        toml::Value::Float(number) if !number.is_finite() => bail!("{key} is {number}, which is not a finite number"),
        toml::Value::Datetime(date) => json!(date.to_string()),
        toml::Value::Array(items) => items.into_iter().map(|item| from_toml(item, key)).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => {
            let entry = |(name, value): (String, toml::Value)| {
                from_toml(value, format!("{key}.{name}").trim_start_matches('.')).map(|value| (name, value))
            };
            Value::Object(table.into_iter().map(entry).collect::<Result<_, _>>()?)
        }
        plain => json!(plain),
    })
}

fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            new.into_iter().for_each(|(name, value)| merge(old.entry(name).or_insert(Value::Null), value));
        }
        (old, new) => *old = new,
    }
}

/// Gives `key` the value that `text` spells in TOML. Anything else, such as a bare word, is a string.
fn assign(keys: &mut Value, key: &str, text: &str) -> Result<()> {
    let is_name =
        |part: &str| (1..=64).contains(&part.len()) && part.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    ensure!(key.splitn(2, '.').all(is_name), "a key is a table and a name, such as train.epochs; give a list whole");
    let typed = text.parse::<toml::Value>().ok().filter(|value| !TEXTS.contains(&key) || value.is_str());
    let value = typed.map_or(Ok(json!(text)), |value| from_toml(value, key))?;
    merge(keys, key.rsplit('.').fold(value, |inner, name| Value::Object(Map::from_iter([(name.into(), inner)]))));
    Ok(())
}

/// Lets `1e3` stand for a count, and `Replace` for `replace`. Keys that take a fraction take whole numbers too.
fn tidy(value: &mut Value, key: &str) {
    match value {
        Value::Object(keys) => keys.iter_mut().for_each(|(key, value)| tidy(value, key)),
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, key)),
        Value::String(name) if NAMES.contains(&key) => *name = name.trim().to_lowercase(),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number));
            *number = whole.map_or(number.clone(), |whole| (whole as u64).into());
        }
        _ => {}
    }
}

/// What an assignment means, which is the same however its value is spelt.
pub fn meaning(key: &str, text: &str) -> Result<Value> {
    let mut keys = Value::Null;
    assign(&mut keys, key, text)?;
    tidy(&mut keys, "");
    Ok(keys)
}

/// The keys as settings; an error names the key at fault.
pub fn typed(keys: &Value) -> Result<Settings> {
    let mut keys = keys.clone();
    tidy(&mut keys, "");
    serde_path_to_error::deserialize(keys).map_err(|error| Error::Invalid(requoted(error) + "; correct it"))
}

/// Assigns to one key, and checks that the value has that key's type.
pub fn set(keys: &mut Value, key: &str, text: &str) -> Result<()> {
    assign(keys, key, text).and_then(|()| typed(keys).map(drop)).map_err(|error| failure(key, text, error))
}

/// Says which assignment failed, cutting a long key, value or cause short.
pub fn failure(key: &str, text: &str, cause: impl ToString) -> Error {
    Error::Invalid(format!("cannot set {key:.100}={text:.100}: {:.1000}", cause.to_string()))
}
