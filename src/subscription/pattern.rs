//! EventBridge-style patterns over the envelope.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::delivery::envelope;

/// Every subscription's pattern runs on each of its owner's events, so each must be cheap.
const MAX_TERMS: usize = 100;
const MAX_DEPTH: usize = 16;
const MATCHERS: &str = "the matchers are prefix, numeric, exists and anything-but";

/// Matches when every field does. A field matches when any of its values passes any of its matchers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Pattern {
    written: Value,
    fields: Vec<(Vec<String>, Vec<Matcher>)>,
}

#[derive(Clone, Debug, PartialEq)]
enum Matcher {
    Exact(Value),
    Prefix(String),
    Numeric(Vec<(Comparison, f64)>),
    Exists(bool),
    AnythingBut(Vec<Matcher>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    Below,
    AtMost,
    Equal,
    AtLeast,
    Above,
}

impl Pattern {
    pub fn matches(&self, envelope: &Value) -> bool {
        self.fields.iter().all(|(path, matchers)| {
            any_leaf(envelope, path, &|leaf| matchers.iter().any(|matcher| matcher.accepts(leaf)))
                || (matchers.contains(&Matcher::Exists(false)) && !any_leaf(envelope, path, &|_| true))
        })
    }

    fn add_fields(&mut self, path: &mut Vec<String>, members: &Map<String, Value>) -> Result<(), String> {
        if members.is_empty() || path.len() >= MAX_DEPTH {
            return Err(format!("at /{}: must name a field, at most {MAX_DEPTH} levels deep", path.join("/")));
        }
        for (name, member) in members {
            path.push(name.clone());
            let at = format!("at /{}", path.join("/"));
            match member {
                _ if name == "$or" => return Err(format!("{at}: $or is not supported; use two subscriptions")),
                _ if path.len() == 1 && !envelope::FIELDS.contains(&name.as_str()) => {
                    return Err(format!("{at}: {}", envelope::NO_SUCH_FIELD));
                }
                Value::Object(members) => self.add_fields(path, members)?,
                Value::Array(items) if !items.is_empty() => {
                    let parse = |(index, item)| Matcher::parse(item).map_err(|why| format!("{at}/{index}: {why}"));
                    self.fields.push((path.clone(), items.iter().enumerate().map(parse).collect::<Result<_, _>>()?));
                }
                _ => return Err(format!("{at}: must be an object, or an array of at least one matcher")),
            }
            path.pop();
        }
        Ok(())
    }
}

impl TryFrom<Value> for Pattern {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let mut pattern = Self { written: Value::Null, fields: Vec::new() };
        pattern.add_fields(&mut Vec::new(), written.as_object().ok_or("at /: a pattern is an object")?)?;
        if pattern.fields.iter().flat_map(|(_, matchers)| matchers).map(Matcher::terms).sum::<usize>() > MAX_TERMS {
            return Err(format!("at /: may hold at most {MAX_TERMS} values to compare"));
        }
        Ok(Self { written, ..pattern })
    }
}

impl From<Pattern> for Value {
    fn from(pattern: Pattern) -> Self {
        pattern.written
    }
}

impl Matcher {
    fn parse(item: &Value) -> Result<Self, &'static str> {
        let members = match item {
            Value::Object(members) => members,
            Value::Array(_) => return Err("must be a value or a matcher, not an array"),
            value => return Ok(Self::Exact(value.clone())),
        };
        let (name, argument) = members.iter().next().filter(|_| members.len() == 1).ok_or(MATCHERS)?;
        match name.as_str() {
            "prefix" => argument.as_str().map(|it| Self::Prefix(it.to_owned())).ok_or("prefix takes a string"),
            "exists" => argument.as_bool().map(Self::Exists).ok_or("exists takes true or false"),
            "numeric" => {
                Self::numeric(argument).ok_or(r#"numeric takes one or two comparisons, as in [">", 0, "<=", 5]"#)
            }
            "anything-but" => Self::anything_but(argument).ok_or("anything-but takes a value, a prefix or a list"),
            _ => Err(MATCHERS),
        }
    }

    fn numeric(argument: &Value) -> Option<Self> {
        let terms = argument.as_array().filter(|terms| matches!(terms.len(), 2 | 4))?;
        let comparisons = terms.chunks_exact(2).map(|pair| {
            let comparison = match pair[0].as_str()? {
                "<" => Comparison::Below,
                "<=" => Comparison::AtMost,
                "=" => Comparison::Equal,
                ">=" => Comparison::AtLeast,
                ">" => Comparison::Above,
                _ => return None,
            };
            Some((comparison, pair[1].as_f64()?))
        });
        comparisons.collect::<Option<_>>().map(Self::Numeric)
    }

    fn anything_but(argument: &Value) -> Option<Self> {
        let items = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
        let parse = |item| Self::parse(item).ok().filter(|it| matches!(it, Self::Exact(_) | Self::Prefix(_)));
        items.iter().map(parse).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()).map(Self::AnythingBut)
    }

    fn terms(&self) -> usize {
        match self {
            Self::AnythingBut(excluded) => excluded.len(),
            _ => 1,
        }
    }

    fn accepts(&self, leaf: &Value) -> bool {
        match self {
            // 5 equals 5.0, yet two long integer ids are never rounded into each other.
            Self::Exact(Value::Number(number)) if number.is_f64() || leaf.is_f64() => number.as_f64() == leaf.as_f64(),
            Self::Exact(value) => value == leaf,
            Self::Prefix(prefix) => leaf.as_str().is_some_and(|text| text.starts_with(prefix)),
            Self::Numeric(bounds) => leaf.as_f64().is_some_and(|number| {
                bounds.iter().all(|&(comparison, bound)| match comparison {
                    Comparison::Below => number < bound,
                    Comparison::AtMost => number <= bound,
                    Comparison::Equal => number == bound,
                    Comparison::AtLeast => number >= bound,
                    Comparison::Above => number > bound,
                })
            }),
            Self::Exists(wanted) => *wanted,
            Self::AnythingBut(excluded) => !excluded.iter().any(|matcher| matcher.accepts(leaf)),
        }
    }
}

/// As in EventBridge, an array stands for each of its items, and only leaves match or exist.
fn any_leaf(node: &Value, path: &[String], passes: &dyn Fn(&Value) -> bool) -> bool {
    match (node, path) {
        (Value::Array(items), _) => items.iter().any(|item| any_leaf(item, path, passes)),
        (Value::Object(members), [name, rest @ ..]) => members.get(name).is_some_and(|it| any_leaf(it, rest, passes)),
        (Value::Object(_), []) | (_, [_, ..]) => false,
        (leaf, []) => passes(leaf),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_matcher_accepts_and_refuses() {
        let envelope = json!({"data": {"name": "eu-west", "size": 5.0, "tags": ["a", "b"], "none": null}});
        let table = [
            (json!({"name": ["us", "eu-west"]}), json!({"name": ["eu"]})),
            (json!({"name": [{"prefix": "eu"}]}), json!({"size": [{"prefix": "5"}]})),
            (json!({"size": [5]}), json!({"size": ["5"]})),
            (json!({"size": [{"numeric": [">", 0, "<=", 5]}]}), json!({"size": [{"numeric": ["<", 5]}]})),
            (json!({"none": [{"exists": true}]}), json!({"missing": [{"exists": true}]})),
            (json!({"missing": [{"exists": false}]}), json!({"name": [{"exists": false}]})),
            (json!({"name": [{"anything-but": ["us"]}]}), json!({"name": [{"anything-but": {"prefix": "eu"}}]})),
            (json!({"tags": ["b"], "none": [null]}), json!({"tags": ["b"], "missing": [{"anything-but": 1}]})),
        ];
        for (accepted, refused) in table {
            let matches = |data: &Value| Pattern::try_from(json!({"data": data})).unwrap().matches(&envelope);
            assert!(matches(&accepted), "{accepted}");
            assert!(!matches(&refused), "{refused}");
        }
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_position() {
        let error = |pattern| Pattern::try_from(pattern).unwrap_err();
        assert!(error(json!({"data": {"a": [1, {"suffix": "x"}]}})).starts_with("at /data/a/1:"));
        assert!(error(json!({"data": {"a": "x"}})).starts_with("at /data/a:"));
        assert!(error(json!({"detail": {"a": ["x"]}})).starts_with("at /detail: the envelope has no such field"));
        assert!(error(json!({"id": (0..=MAX_TERMS).collect::<Vec<_>>()})).contains("at most 100"));
    }
}
