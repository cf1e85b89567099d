//! Storing a batch of intake: events, their deliveries and rejected messages, in one commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hmac::Mac;
use jiff::Timestamp;
use uuid::Uuid;

use super::composite::Record;
use super::lanes::Ticket;
use super::{Handover, Result, Store, StoreError, Wake, int};
use crate::delivery::outcome::Policy;
use crate::delivery::{id, signature};
use crate::event::{Event, Message, Rejection, time};
use crate::subscription::routing::Keys;
use crate::subscription::{OPERATOR, Subscription};

/// An event to keep, and the deliveries to make of it.
pub struct Arrival {
    pub id: Uuid,
    pub event: Arc<Event>,
    pub routes: Vec<Route>,
}

pub struct Route {
    pub subscription: Arc<Subscription>,
    pub keys: Keys,
}

pub struct Rejected {
    pub message: Message,
    pub rejection: Rejection,
    pub owner: Option<String>,
}

#[derive(Default)]
pub struct Admission<'a> {
    /// The version of each owner's subscriptions that the events were routed by.
    pub versions: HashSet<(&'a str, i64)>,
    pub arrivals: Vec<&'a Arrival>,
    /// Owners and the event types that they may not have received before.
    pub new_types: HashSet<(&'a str, &'a str)>,
    pub rejected: Vec<&'a Rejected>,
}

pub enum Admitted {
    /// All is committed, except the arrivals that repeat a kept event.
    Stored { repeats: HashSet<Uuid> },
    /// Nothing is: these owners' subscriptions have changed.
    Stale(Vec<String>),
}

composite! {
    struct OwnerVersion<'a> {
        id: &'a str,
        version: i64,
    }
}

composite! {
    struct OwnerEventType<'a> {
        owner_id: &'a str,
        event_type: &'a str,
    }
}

composite! {
    struct NewEvent<'a> {
        id: Uuid,
        id_digest: i64,
        repeat_key: Uuid,
        occurred_at: Timestamp,
        size: i32,
        owner_id: &'a str,
        event_type: &'a str,
        event_id: &'a str,
        source: &'a str,
        fifo_group: Option<&'a str>,
        data: &'a [u8],
        message: Option<&'a [u8]>,
    }
}

composite! {
    /// A delivery on its way into the queue.
    pub(super) struct Entry<'a> {
        delivery: Uuid,
        subscription: i32,
        owner_id: &'a str,
        event_type: &'a str,
        attempts: i32,
        budget: i32,
        max_age_ms: i64,
        size: i32,
        ordering_key: Option<i64>,
        throttle_key: Option<i64>,
        bypasses_throttle: bool,
    }
}

composite! {
    struct NewRejection<'a> {
        id: Uuid,
        repeat_key: Uuid,
        owner_id: Option<&'a str>,
        reason: &'a str,
        detail: &'a str,
        message: Vec<u8>,
    }
}

impl<'a> Entry<'a> {
    /// For a replay, which learns the event's size in the database.
    pub(super) fn again(delivery: Uuid, subscription: &'a Subscription, keys: Keys, defaults: &Policy) -> Self {
        let policy = subscription.controls.policy(defaults);
        Self {
            delivery,
            subscription: subscription.number,
            owner_id: &subscription.owner,
            event_type: "",
            attempts: 0,
            budget: int(policy.max_attempts),
            max_age_ms: policy.max_age.as_millis().try_into().unwrap_or(i64::MAX),
            size: 0,
            ordering_key: keys.ordering,
            throttle_key: keys.throttle,
            bypasses_throttle: keys.bypasses_throttle,
        }
    }

    pub(super) fn first(arrival: &'a Arrival, route: &'a Route, defaults: &Policy) -> Self {
        let delivery = id::of_delivery(arrival.id, route.subscription.number);
        let (event_type, size) = (arrival.event.kind.as_str(), int(arrival.event.size()));
        Self { event_type, size, ..Self::again(delivery, &route.subscription, route.keys, defaults) }
    }

    /// The row that `enqueue` made of it, unless that depends on other rows.
    fn ticket(&self, stamp: Timestamp) -> Option<Ticket> {
        (self.ordering_key.is_none() && self.throttle_key.is_none()).then(|| Ticket {
            delivery: self.delivery,
            due_at: stamp,
            expires_at: time::after(stamp, std::time::Duration::from_millis(self.max_age_ms.unsigned_abs())),
            budget: self.budget.unsigned_abs(),
            size: self.size.unsigned_abs() as usize,
            ..Ticket::default()
        })
    }
}

impl Store {
    pub async fn admit(&self, admission: &Admission<'_>, defaults: &Policy) -> Result<Admitted> {
        let versions: Vec<_> = admission.versions.iter().map(|&(id, version)| OwnerVersion { id, version }).collect();
        let events: Vec<_> = admission.arrivals.iter().map(|arrival| self.new_event(arrival)).collect();
        let routed = || admission.arrivals.iter().flat_map(|&it| it.routes.iter().map(move |route| (it, route)));
        let entries: Vec<_> = routed().map(|(arrival, route)| Entry::first(arrival, route, defaults)).collect();
        let types = admission.new_types.iter().map(|&(owner_id, event_type)| OwnerEventType { owner_id, event_type });
        let types: Vec<_> = types.collect();
        let rejections = admission.rejected.iter().map(|it| self.new_rejection(it)).collect::<Result<Vec<_>>>()?;

        let sql = "select * from admit($1, $2, $3, $4, $5)";
        let row = self.row(sql, &[&versions, &events, &entries, &types, &rejections]).await?;
        let stale: Vec<String> = row.try_get("stale")?;
        if !stale.is_empty() {
            return Ok(Admitted::Stale(stale));
        }
        let repeats: HashSet<Uuid> = row.try_get::<_, Vec<Uuid>>("repeats")?.into_iter().collect();
        let queued = routed().map(|(arrival, _)| arrival).zip(&entries).filter(|(it, _)| !repeats.contains(&it.id));
        self.signals().wake_lanes(hand_over(&row.try_get::<_, Vec<Record>>("woken")?, queued)?);
        Ok(Admitted::Stored { repeats })
    }

    /// Whether `admit` would take the event for a repeat.
    pub async fn is_repeat(&self, event: &Event) -> Result<bool> {
        let sql = "select exists (select from events where id_digest = $1 and repeat_key = $2)";
        self.value(sql, &[&self.id_digest(&event.id), &self.event_key(event)]).await
    }

    fn event_key(&self, event: &Event) -> Uuid {
        let stated_source = if event.source_stated { &event.source } else { "" };
        self.repeat_key(&[event.owner.as_deref().unwrap_or(OPERATOR), stated_source, &event.kind, &event.id])
    }

    fn new_event<'a>(&self, arrival: &'a Arrival) -> NewEvent<'a> {
        let event = &*arrival.event;
        let owner_id = event.owner.as_deref().unwrap_or(OPERATOR);
        NewEvent {
            id: arrival.id,
            id_digest: self.id_digest(&event.id),
            repeat_key: self.event_key(event),
            occurred_at: event.occurred_at,
            size: int(event.size()),
            owner_id,
            event_type: &event.kind,
            event_id: &event.id,
            source: &event.source,
            fifo_group: event.fifo_group.as_deref(),
            data: event.data.as_bytes(),
            message: event.message.as_deref().map(str::as_bytes),
        }
    }

    fn new_rejection<'a>(&self, rejected: &'a Rejected) -> Result<NewRejection<'a>> {
        let Rejected { message, rejection, owner } = rejected;
        Ok(NewRejection {
            id: Uuid::now_v7(),
            repeat_key: self.repeat_key(&[&message.queue, message.sns_id.as_ref().unwrap_or(&message.sqs_id)]),
            owner_id: owner.as_deref(),
            reason: rejection.reason.as_str(),
            detail: &rejection.detail,
            message: serde_json::to_vec(message).map_err(|error| StoreError::Refused(error.to_string()))?,
        })
    }

    pub(super) fn id_digest(&self, event_id: &str) -> i64 {
        self.repeat_key(&[event_id]).as_u64_pair().0.cast_signed()
    }

    /// Each part follows its length, so that no two lists of parts run together into the same text.
    fn repeat_key(&self, parts: &[&str]) -> Uuid {
        let secret = self.shared.repeat_secret.get().map_or(&[][..], Vec::as_slice);
        let mac = parts.iter().fold(signature::keyed(secret), |mac, part| {
            mac.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
        });
        Uuid::from_bytes(mac.finalize().into_bytes().first_chunk().copied().unwrap_or_default())
    }
}

fn hand_over<'a>(woken: &[Record], queued: impl Iterator<Item = (&'a Arrival, &'a Entry<'a>)>) -> Result<Vec<Wake>> {
    let mut wakes = HashMap::with_capacity(woken.len());
    for lane in woken {
        let handover = Handover { previous_stamp: lane.get("previous_stamp")?, work: Vec::new() };
        let wake = Wake { handover: Some(handover), ..Wake::read(lane)? };
        wakes.insert(wake.subscription, wake);
    }
    for (arrival, entry) in queued {
        let Some(wake) = wakes.get_mut(&entry.subscription) else { continue };
        match (entry.ticket(wake.stamp), &mut wake.handover) {
            (Some(ticket), Some(handover)) => handover.work.push((ticket, arrival.event.clone())),
            (_, handover) => *handover = None,
        }
    }
    Ok(wakes.into_values().collect())
}
