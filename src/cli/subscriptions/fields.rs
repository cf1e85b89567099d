//! A subscription's fields, as flags. The API checks their values.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::cli::input;
use crate::cli::json::Json;

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fields {
    /// Where requests go
    #[arg(long)]
    url: Option<String>,
    /// Exact names, '*', or prefixes such as 'file_*', separated by commas
    #[arg(long, alias = "types", value_name = "TYPES", value_delimiter = ',', value_parser = trimmed)]
    event_types: Option<Vec<String>>,
    /// A note for people
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// An inactive subscription gets no new deliveries
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = boolean())]
    active: Option<bool>,

    /// Create deliveries and hold them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = boolean())]
    #[arg(help_heading = "Pace")]
    paused: Option<bool>,
    /// The most requests in flight
    #[arg(long, value_name = "N", help_heading = "Pace")]
    max_concurrency: Option<u32>,
    /// The most requests a second
    #[arg(long, value_name = "N", help_heading = "Pace")]
    rate_limit: Option<serde_json::Number>,
    /// One at a time, in the order received, within a key
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = boolean())]
    #[arg(help_heading = "Pace")]
    ordered: Option<bool>,
    /// The key, such as /data/orderId
    #[arg(long, value_name = "POINTER", help_heading = "Pace")]
    ordering_key: Option<String>,
    /// Retry overrides, such as '{"maxAttempts":5,"clientErrors":true}'
    #[arg(long, value_name = "JSON", help_heading = "Pace")]
    retry: Option<Json>,
    /// The longest that an attempt may take
    #[arg(long, value_name = "N", help_heading = "Pace")]
    timeout_seconds: Option<u32>,

    /// A pattern over the envelope, such as '{"data":{"mimeType":[{"prefix":"image/"}]}}'
    #[arg(long, value_name = "JSON", help_heading = "Selection")]
    filter: Option<Json>,
    /// debug, info, warning, error or critical
    #[arg(long, value_name = "LEVEL", help_heading = "Selection")]
    min_severity: Option<String>,
    /// Suppress repeats, such as '{"key":["/data/host"],"intervalSeconds":300}'
    #[arg(long, value_name = "JSON", help_heading = "Selection")]
    throttle: Option<Json>,

    /// A Jinja body to send in place of the envelope
    #[arg(long, value_name = "TEXT", help_heading = "Shape")]
    template: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "template", help_heading = "Shape")]
    #[serde(skip)]
    template_file: Option<PathBuf>,
    /// The template's media type
    #[arg(long, value_name = "TYPE", help_heading = "Shape")]
    content_type: Option<String>,
    /// An extra request header; may be repeated, and together they replace the old ones
    #[arg(long = "header", value_name = "NAME: VALUE", value_parser = header, help_heading = "Shape")]
    #[serde(skip)]
    headers: Vec<(String, String)>,
}

pub type Body = BTreeMap<String, Json>;

impl Fields {
    /// The fields that were given, and null for those in `clear`.
    pub fn into_body(mut self, clear: &[String]) -> Result<Body> {
        if let Some(path) = &self.template_file {
            self.template = Some(input::read(path)?);
        }
        let mut body = Body::from_iter(Json::of(&self)?.members());
        body.retain(|_, value| value.as_str() != "null");
        if !self.headers.is_empty() {
            body.insert("headers".into(), Json::of(&BTreeMap::from_iter(self.headers))?);
        }
        for flag in clear {
            let given = body.insert(camel_case(flag), Json::of(&Value::Null)?);
            ensure!(given.is_none(), "{flag} cannot be both set and cleared");
        }
        Ok(body)
    }
}

/// A flag's name as the API spells it. The API's own spelling passes through.
fn camel_case(flag: &str) -> String {
    let mut words = flag.trim().split(['-', '_']);
    let mut name = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        name.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
    }
    name
}

fn boolean() -> clap::builder::BoolishValueParser {
    clap::builder::BoolishValueParser::new()
}

fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}
