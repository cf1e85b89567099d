//! Who subscribes and what is published. Events are numbered, and the number alone says who must get one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::signature::SECRET;

pub const ORDERING_KEYS: u64 = 1_000;
/// Prime, so that every group sees every type.
const EVENT_TYPES: u64 = 7;

#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// Each group is an owner.
    ByOwner,
    /// One owner has every group, and a filter picks each group's events.
    ByFilter,
    /// As `ByOwner`, in order within each of the [`ORDERING_KEYS`].
    Ordered,
}

/// Events go to the groups in turn, and each group has `fan_out` subscriptions.
#[derive(Clone, Copy)]
pub struct Workload {
    pub groups: u64,
    pub fan_out: u64,
    pub routing: Routing,
    pub data_bytes: usize,
    pub owner_prefix: &'static str,
    pub type_prefix: &'static str,
}

impl Workload {
    pub const fn owners(groups: u64) -> Self {
        Self {
            groups,
            fan_out: 1,
            routing: Routing::ByOwner,
            data_bytes: 1024,
            owner_prefix: "owner",
            type_prefix: "order",
        }
    }

    pub fn group_of(&self, event: u64) -> u64 {
        event % self.groups
    }

    pub fn owner(&self, group: u64) -> String {
        format!("{}-{}", self.owner_prefix, if self.routing == Routing::ByFilter { 0 } else { group })
    }

    pub fn event_type(&self, event: u64) -> String {
        format!("{}.kind{}", self.type_prefix, event % EVENT_TYPES)
    }

    pub fn subscription(&self, group: u64, url: String) -> Value {
        let mut body = json!({"url": url, "eventTypes": [format!("{}.*", self.type_prefix)], "secret": *SECRET});
        match self.routing {
            Routing::ByOwner => {}
            Routing::ByFilter => body["filter"] = json!({"data": {"group": [format!("g{group}")]}}),
            Routing::Ordered => {
                body["ordered"] = json!(true);
                body["orderingKey"] = json!("/data/key");
            }
        }
        body
    }

    /// The event as `POST /events` takes it.
    pub fn posted(&self, event: u64) -> String {
        format!(r#"{{"id":"{}","type":"{}","data":{}}}"#, Uuid::new_v4(), self.event_type(event), self.data(event))
    }

    /// The event as a producer publishes it to SNS.
    pub fn published(&self, event: u64) -> String {
        format!(
            r#"{{"eventId":"{}","eventType":"{}","ownerId":"{}","payload":{}}}"#,
            Uuid::new_v4(),
            self.event_type(event),
            self.owner(self.group_of(event)),
            self.data(event)
        )
    }

    fn data(&self, event: u64) -> String {
        let (group, key) = (self.group_of(event), event % ORDERING_KEYS);
        let head = format!(r#"{{"number":{event},"group":"g{group}","key":"k{key}","noise":""#);
        format!(r#"{head}{}"}}"#, noise(self.data_bytes - head.len() - 2))
    }
}

/// Random text, which Postgres cannot compress.
pub fn noise(length: usize) -> String {
    let mut bytes = vec![0_u8; length.div_ceil(4) * 3];
    rand::fill(&mut bytes[..]);
    let mut text = BASE64_STANDARD.encode(bytes);
    text.truncate(length);
    text
}
