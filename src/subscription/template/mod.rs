//! Jinja bodies over the envelope, with every value escaped for the content type.

mod filters;
mod limits;

use std::io;
use std::sync::LazyLock;

use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::delivery::envelope;

const MAX_SOURCE_BYTES: usize = 16 << 10;

static BASE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    for function in ["debug", "dict", "namespace"] {
        environment.remove_global(function);
    }
    filters::add_bounded(&mut environment);
    environment
});

#[derive(Clone, Copy, PartialEq)]
enum Escaping {
    Json,
    Markup,
    Form,
    Text,
}

/// The largest body that a template may make of an event of this size.
pub fn max_output(event_bytes: usize) -> usize {
    (64 << 10) + 2 * event_bytes
}

/// Finds what can be found without an event.
pub(super) fn check(source: &str, content_type: &str) -> Result<(), String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("is longer than {MAX_SOURCE_BYTES} bytes"));
    }
    // The limits come first, because compiling already works out constant expressions.
    limits::check(source)?;
    let template = BASE.template_from_str(source).map_err(|error| describe(&error))?;
    let is_known = |name: &String| name == "range" || envelope::FIELDS.contains(&name.as_str());
    if let Some(name) = template.undeclared_variables(false).into_iter().filter(|name| !is_known(name)).min() {
        let line = limits::line_of(source, &name);
        return Err(format!("line {line}: the envelope has no `{name}`; an event's own fields are under `data`"));
    }
    // Other failures may be down to the made-up event, but JSON with no branch in it is wrong for every event.
    let sample = json!({"id": "e", "type": "t", "source": "s", "occurredAt": "o", "data": {}, "subscriptionId": "s"});
    match expand(source, Escaping::of(content_type), &sample, 0) {
        Ok(body) if !source.contains("{%") => Escaping::of(content_type).check(&body),
        _ => Ok(()),
    }
}

pub fn render(source: &str, content_type: &str, envelope: &Value, event_bytes: usize) -> Result<Vec<u8>, String> {
    let escaping = Escaping::of(content_type);
    let body = expand(source, escaping, envelope, event_bytes).map_err(|error| describe(&error))?;
    escaping.check(&body)?;
    Ok(body)
}

fn expand(source: &str, escaping: Escaping, envelope: &Value, event_bytes: usize) -> Result<Vec<u8>, Error> {
    let mut environment: Environment = BASE.clone();
    environment.set_fuel(Some(limits::fuel(event_bytes)));
    environment.set_formatter(move |output, _, value| Ok(output.write_str(&escaping.escape(value)?)?));
    let mut body = Bounded { bytes: Vec::new(), limit: max_output(event_bytes) };
    environment.template_from_str(source)?.render_captured_to(Serde(envelope), &mut body)?;
    Ok(body.bytes)
}

fn describe(error: &Error) -> String {
    let problem = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "takes too many steps".to_owned(),
        (ErrorKind::WriteFailure, _) => "makes too large a body".to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    format!("line {}: {problem}", error.line().unwrap_or(1))
}

impl Escaping {
    fn of(content_type: &str) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match media_type.rsplit(['/', '+']).next() {
            Some("json") => Self::Json,
            Some("xml" | "html") => Self::Markup,
            Some("x-www-form-urlencoded") => Self::Form,
            _ => Self::Text,
        }
    }

    fn escape(self, value: &minijinja::Value) -> Result<String, Error> {
        let text = match value.kind() {
            // Only `tojson` marks a string as safe.
            ValueKind::String if self == Self::Json && value.is_safe() && is_json(value) => {
                return Ok(value.to_string());
            }
            _ if self == Self::Json => return filters::to_json(value),
            ValueKind::Undefined | ValueKind::None => String::new(),
            ValueKind::String => value.to_string(),
            _ => filters::to_json(value)?,
        };
        Ok(match self {
            Self::Markup => minijinja::HtmlEscape(&text).to_string(),
            Self::Form => utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string(),
            Self::Json | Self::Text => text,
        })
    }

    fn check(self, body: &[u8]) -> Result<(), String> {
        if self != Self::Json {
            return Ok(());
        }
        serde_json::from_slice::<IgnoredAny>(body).map(drop).map_err(|error| {
            format!("its output is not JSON ({error}); {{{{ }}}} writes a whole JSON value, quotes included")
        })
    }
}

/// A slice of a safe string may still be marked safe.
fn is_json(value: &minijinja::Value) -> bool {
    value.as_str().is_some_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// A buffer that refuses to grow past its limit.
struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: &str = "application/json";

    fn rendered(source: &str, content_type: &str) -> Result<String, String> {
        check(source, content_type)?;
        let envelope = json!({"type": "t", "data": {"name": "a\"<&> b", "list": [1, 2], "long": "x".repeat(5000)}});
        render(source, content_type, &envelope, 5000).map(|body| String::from_utf8(body).unwrap())
    }

    #[test]
    fn escapes_values_for_the_content_type() {
        let table = [
            (JSON, r#"{"a":{{ type ~ ": " ~ data.name }},"b":{{ data.no.such }}}"#, r#"{"a":"t: a\"<&> b","b":null}"#),
            ("application/vnd.x+JSON; v=1", "[{{ data.list }},{{ data.list|tojson }}]", "[[1,2],[1,2]]"),
            ("text/xml", "{{ data.name }}", "a&quot;&lt;&amp;&gt; b"),
            ("application/x-www-form-urlencoded", "n={{ data.name }}", "n=a%22%3C%26%3E%20b"),
            ("text/plain", "{% for n in data.list %}{{ n }};{% endfor %}{{ data.long|truncate(5) }}", "1;2;xxxx…"),
        ];
        for (content_type, source, expected) in table {
            assert_eq!(rendered(source, content_type).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn refuses_a_bad_template_with_its_position() {
        let bad =
            ["{{ data. }}", "{% if id %}", "{{ name }}", "{{ id|safe }}", "{{ id * 9 }}", "{% set a = id ~ id %}"];
        for source in bad.into_iter().chain(["{{ type.upper() }}"]) {
            let error = check(&format!("1\n{source}"), "text/plain").unwrap_err();
            assert!(error.starts_with("line 2"), "{source}: {error}");
        }
        assert!(check(r#"{"a":"{{ id }}"}"#, JSON).unwrap_err().contains("not JSON"));
    }

    #[test]
    fn a_costly_template_fails() {
        let costly = [
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "{% for a in range(999) %}{{ data.long }}{% endfor %}",
            "{{ data.long|replace('x', data.long)|length }}",
            "{{ data.long|join(data.long)|length }}",
            &format!("{{{{ data.name{}|length }}}}", "|tojson".repeat(30)),
        ];
        for source in costly {
            assert!(rendered(source, "text/plain").is_err(), "{source}");
        }
    }
}
