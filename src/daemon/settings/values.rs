//! Reading one setting's value, as people type it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// Separated by commas. Spaces around an item, and empty items, are ignored.
#[derive(Clone)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: Display>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut items = text.split(',').map(str::trim).filter(|item| !item.is_empty()).peekable();
        // As from `$NEW,$OLD` with neither set.
        if items.peek().is_none() && text.contains(',') {
            return Err("holds nothing but commas".into());
        }
        items.map(|item| item.parse().map_err(|error: T::Err| error.to_string())).collect::<Result<_, _>>().map(Self)
    }
}

pub fn items<T: Clone>(list: &Option<List<T>>) -> Vec<T> {
    list.as_ref().map_or_else(Vec::new, |list| list.0.clone())
}

pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone
where
    T: FromStr + PartialOrd + Display + Clone,
{
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("must be a number from {} to {}", range.start(), range.end()))
    }
}

pub fn switch(text: &str) -> Result<bool, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("must be true or false"),
    }
}

pub fn trimmed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

/// Parses a value that must not be echoed, as clap's errors would.
pub fn secret<T: FromStr<Err: Display>>(variable: &str, text: &Option<String>) -> anyhow::Result<Option<T>> {
    let given = text.as_deref().filter(|text| !text.trim().is_empty());
    given.map(trimmed).transpose().map_err(|problem| anyhow::anyhow!("{variable}: {problem}"))
}
