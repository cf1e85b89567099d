//! The filters that templates may use. Those that can grow a value are ours, and stop at a limit.

use minijinja::{Environment, Error, ErrorKind, Value};

use super::Bounded;

#[rustfmt::skip]
pub const ALLOWED: &[&str] = &[
    "abs", "bool", "capitalize", "count", "d", "default", "dictsort", "first", "float", "int", "items", "join", "last",
    "length", "lower", "max", "min", "replace", "reverse", "round", "sort", "string", "sum", "title", "tojson", "trim",
    "truncate", "upper", "urlencode",
];

const MAX_VALUE_BYTES: usize = 2 * crate::event::MAX_BYTES;

pub fn add_bounded(environment: &mut Environment) {
    environment.add_filter("tojson", |value: &Value| to_json(value).map(Value::from_safe_string));
    environment.add_filter("replace", replace);
    environment.add_filter("join", join);
    environment.add_filter("truncate", truncate);
}

pub fn to_json(value: &Value) -> Result<String, Error> {
    let mut json = Bounded { bytes: Vec::new(), limit: MAX_VALUE_BYTES };
    serde_json::to_writer(&mut json, value).map_err(|_| too_large())?;
    Ok(String::from_utf8_lossy(&json.bytes).into_owned())
}

fn replace(text: String, from: String, to: String) -> Result<String, Error> {
    if text.len() + text.matches(&from).count().saturating_mul(to.len()) > MAX_VALUE_BYTES {
        return Err(too_large());
    }
    Ok(text.replace(&from, &to))
}

fn join(items: &Value, separator: Option<String>) -> Result<String, Error> {
    let mut joined = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        joined += separator.as_deref().filter(|_| index > 0).unwrap_or_default();
        joined += &item.to_string();
        if joined.len() > MAX_VALUE_BYTES {
            return Err(too_large());
        }
    }
    Ok(joined)
}

fn truncate(text: String, length: usize) -> String {
    if text.chars().nth(length).is_none() {
        return text;
    }
    text.chars().take(length.saturating_sub(1)).chain(['…']).collect()
}

fn too_large() -> Error {
    Error::new(ErrorKind::InvalidOperation, "a value grew past 2 MiB")
}
