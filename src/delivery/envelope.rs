//! The body of a webhook.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::event::Event;
use crate::event::json::{quoted, tree};

pub const FIELDS: [&str; 6] = ["id", "type", "source", "occurredAt", "data", "subscriptionId"];
pub const NO_SUCH_FIELD: &str = "the envelope has no such field; an event's own are under /data";

/// The same bytes on every attempt and replay, with the producer's data untouched.
pub fn text(event: &Event, subscription: Uuid) -> String {
    let head = format!(
        r#"{{"id":{},"type":{},"source":{},"occurredAt":"{}","data":"#,
        quoted(&event.id),
        quoted(&event.kind),
        quoted(&event.source),
        event.occurred_at,
    );
    let mut buffer = Uuid::encode_buffer();
    [&head, &event.data, r#","subscriptionId":""#, subscription.hyphenated().encode_lower(&mut buffer), r#""}"#]
        .concat()
}

/// For embedding in other JSON.
pub fn raw(event: &Event, subscription: Uuid) -> Box<RawValue> {
    RawValue::from_string(text(event, subscription)).unwrap_or_default()
}

/// For filters, pointers and templates. One tree serves all of an event's subscriptions: see [`address`].
pub fn tree_of(event: &Event) -> Value {
    let mut envelope = json!({
        "id": event.id,
        "type": event.kind,
        "source": event.source,
        "occurredAt": event.occurred_at,
        "subscriptionId": "",
    });
    envelope["data"] = tree(&event.data);
    envelope
}

pub fn address(envelope: &mut Value, subscription: Uuid) {
    if let Some(Value::String(id)) = envelope.get_mut("subscriptionId") {
        id.replace_range(.., subscription.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
    }
}
