//! Whether a subscription takes an event, and under which keys.

use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::controls::{Severity, Throttle};
use super::types::names;
use super::{Catalogue, Subscription};
use crate::delivery::envelope;
use crate::event::Event;

/// Why a subscription does not take an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    Owner,
    Inactive,
    Catalogue,
    Types,
    Filter,
    Severity,
}

/// Keys are 64 bits of SHA-256, so that a waiting delivery's row stays narrow whatever the data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Keys {
    pub ordering: Option<i64>,
    pub throttle: Option<i64>,
    /// It goes whatever the throttle says, and ends the interval.
    pub bypasses_throttle: bool,
}

impl Keys {
    /// `quiet_until` is the end of the throttle key's interval.
    pub fn are_suppressed(self, quiet_until: Option<Timestamp>, now: Timestamp) -> bool {
        !self.bypasses_throttle && quiet_until > Some(now)
    }
}

/// An event on its way past subscriptions. Its data is parsed once, and only if one of them looks inside.
pub struct Routing<'a> {
    event: &'a Event,
    catalogue: &'a Catalogue,
    envelope: Option<Value>,
}

impl Subscription {
    /// Whether routing an event to it means parsing the event's data.
    pub fn looks_inside(&self) -> bool {
        let controls = &self.controls;
        controls.filter.is_some()
            || controls.min_severity.is_some()
            || controls.throttle.is_some()
            || controls.ordering_key.is_some()
    }
}

impl<'a> Routing<'a> {
    pub fn new(event: &'a Event, catalogue: &'a Catalogue) -> Self {
        Self { event, catalogue, envelope: None }
    }

    pub fn select(&mut self, subscription: &Subscription) -> Result<Keys, Miss> {
        let (event, controls) = (self.event, &subscription.controls);
        let is_its_owner = match &subscription.hook {
            Some(hook) => hook.owner.is_none() || hook.owner == event.owner,
            None => event.owner.as_ref() == Some(&subscription.owner),
        };
        require(is_its_owner, Miss::Owner)?;
        require(subscription.active, Miss::Inactive)?;
        require(subscription.event_types.iter().any(|pattern| names(pattern, &event.kind)), Miss::Types)?;
        require(subscription.hook.is_some() || self.catalogue.offers(&event.kind), Miss::Catalogue)?;
        require(controls.filter.as_ref().is_none_or(|it| it.matches(self.envelope(subscription))), Miss::Filter)?;
        if let Some(floor) = controls.min_severity {
            require(severity(self.envelope(subscription)).is_none_or(|it| it >= floor), Miss::Severity)?;
        }
        let mut keys = self.unthrottled(subscription);
        if let Some(Throttle { key, bypass, .. }) = &controls.throttle {
            let envelope = self.envelope(subscription);
            let values: Vec<_> = key.iter().map(|pointer| envelope.pointer(pointer).and_then(key_text)).collect();
            keys.throttle = Some(digest(&Value::from(values).to_string()));
            keys.bypasses_throttle = bypass.as_ref().is_some_and(|bypass| bypass.matches(envelope));
        }
        Ok(keys)
    }

    /// The keys of a delivery that always goes, such as a test.
    pub fn unthrottled(&mut self, subscription: &Subscription) -> Keys {
        let ordering = subscription.controls.ordered.then(|| {
            let pointer = subscription.controls.ordering_key.as_deref();
            let pointed = pointer.and_then(|pointer| self.envelope(subscription).pointer(pointer).and_then(key_text));
            pointed.as_ref().or(self.event.fifo_group.as_ref()).map_or(WHOLE_SUBSCRIPTION, |key| digest(key))
        });
        Keys { ordering, ..Keys::default() }
    }

    fn envelope(&mut self, subscription: &Subscription) -> &Value {
        let envelope = self.envelope.get_or_insert_with(|| envelope::tree_of(self.event));
        envelope::address(envelope, subscription.id);
        envelope
    }
}

/// The ordering key of an event that has none of its own.
pub const WHOLE_SUBSCRIPTION: i64 = 0;

fn require(holds: bool, otherwise: Miss) -> Result<(), Miss> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn severity(envelope: &Value) -> Option<Severity> {
    let named = |name| envelope.get("data")?.get(name)?.as_str()?.to_owned().try_into().ok();
    named("severity").or_else(|| named("level"))
}

/// `7` and `"7"` are one key, as they are one owner.
fn key_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn digest(text: &str) -> i64 {
    i64::from_be_bytes(Sha256::digest(text).first_chunk().copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::super::tests::subscription;
    use super::*;

    fn select(fields: Value, kind: &str, data: &str) -> Result<Keys, Miss> {
        let event = Event::own(Some("alice".into()), kind, "e".into(), Timestamp::UNIX_EPOCH, data.into());
        let catalogue = Catalogue(vec!["file_moved".into(), "alert".into()]);
        Routing::new(&event, &catalogue).select(&subscription(fields))
    }

    #[test]
    fn says_what_stops_an_event() {
        let table = [
            (json!({"eventTypes": ["file_*"]}), "file_moved", Ok(())),
            (json!({"eventTypes": ["file_*"]}), "alert", Err(Miss::Types)),
            (json!({}), "file_shredded", Err(Miss::Catalogue)),
            (json!({"active": false}), "alert", Err(Miss::Inactive)),
            (json!({}), "webhook.subscription.failing", Err(Miss::Types)),
            (json!({"eventTypes": ["webhook.subscription.failing"]}), "webhook.subscription.failing", Ok(())),
            (json!({"filter": {"data": {"level": ["info"]}}}), "alert", Err(Miss::Filter)),
            (json!({"filter": {"data": {"level": ["WARN"]}}}), "alert", Ok(())),
            (json!({"minSeverity": "warning"}), "alert", Ok(())),
            (json!({"minSeverity": "crit"}), "alert", Err(Miss::Severity)),
        ];
        for (fields, kind, expected) in table {
            let selected = select(fields.clone(), kind, r#"{"level":"WARN","huge":1e999}"#);
            assert_eq!(selected.map(drop), expected, "{fields} {kind}");
        }
    }

    #[test]
    fn equal_values_give_equal_keys() {
        let throttle = json!({"key": ["/data/k"], "intervalSeconds": 1, "bypass": {"data": {"ok": [true]}}});
        let fields = json!({"ordered": true, "orderingKey": "/data/k", "throttle": throttle});
        let keys = |data| select(fields.clone(), "alert", data).unwrap();
        assert_eq!(keys(r#"{"k":7,"x":1}"#), keys(r#"{"k":"7"}"#));
        assert_ne!(keys(r#"{"k":7}"#).ordering, keys(r#"{"k":8}"#).ordering);
        assert_ne!(keys(r#"{"k":7}"#).throttle, keys(r#"{"k":8}"#).throttle);
        assert_eq!(keys("{}").ordering, Some(WHOLE_SUBSCRIPTION));
        assert!(keys(r#"{"ok":true}"#).bypasses_throttle);
    }
}
