//! The event log, and the event types on offer.

use std::sync::Arc;

use axum::Json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::auth::Scope;
use super::filters::{OwnerQuery, next_cursor, page_size};
use super::input::{Params, Text, Time};
use super::{Reply, State};
use crate::delivery::id;
use crate::event::Event;
use crate::store::Walk;
use crate::store::events::{DeliveryBrief, Filter};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    /// On the admin routes only.
    owner_id: Option<Text>,
    event_id: Option<Text>,
    event_type: Option<Text>,
    /// Received at or after.
    since: Option<Time>,
    /// Received before.
    until: Option<Time>,
    /// Text that the data holds, exactly as the producer wrote it.
    contains: Option<String>,
    /// 1 to 200, and 50 by default.
    limit: Option<usize>,
    /// The last page's `nextCursor`.
    cursor: Option<Uuid>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Event)]
struct EventView {
    id: String,
    owner_id: Option<String>,
    #[serde(rename = "type")]
    kind: String,
    source: String,
    occurred_at: Timestamp,
    received_at: Timestamp,
    #[schema(value_type = Value)]
    data: Box<RawValue>,
    deliveries: Vec<DeliveryBrief>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Events {
    events: Vec<EventView>,
    count: usize,
    next_cursor: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventTypes {
    event_types: Vec<String>,
    wildcard: &'static str,
}

/// List kept events, newest first, each with its deliveries
#[utoipa::path(get, path = "/events", params(EventQuery), responses((status = OK, body = Events)))]
pub async fn list_events(api: State, scope: Scope, Params(query): Params<EventQuery>) -> Reply<Events> {
    let filter = Filter {
        owner: scope.narrowed_to(query.owner_id)?,
        event_id: query.event_id.map(String::from),
        event_type: query.event_type.map(String::from),
        since: query.since.map(|Time(time)| time),
        until: query.until.map(|Time(time)| time),
        contains: query.contains,
    };
    let page = api.store.events(&filter, Walk::NewestFirst, query.cursor, page_size(query.limit)?).await?;
    let ids: Vec<_> = page.items.iter().map(|(id, _)| *id).collect();
    let mut deliveries = api.store.deliveries_of(&ids, scope.owner()).await?;
    let next_cursor = next_cursor(&page, |(id, _)| *id);
    let view = |(stored_id, event): (Uuid, Arc<Event>)| {
        let Event { id, owner, kind, source, occurred_at, data, .. } = Arc::unwrap_or_clone(event);
        EventView {
            id,
            owner_id: owner,
            kind,
            source,
            occurred_at,
            received_at: id::time_of(stored_id),
            data: RawValue::from_string(data).unwrap_or_default(),
            deliveries: deliveries.remove(&stored_id).unwrap_or_default(),
        }
    };
    Ok(Json(Events { events: page.items.into_iter().map(view).collect(), count: ids.len(), next_cursor }))
}

/// List the catalogue or, with none, the event types received
#[utoipa::path(get, path = "/event-types", params(OwnerQuery), responses((status = OK, body = EventTypes)))]
pub async fn list_event_types(api: State, scope: Scope, Params(query): Params<OwnerQuery>) -> Reply<EventTypes> {
    let owner = scope.narrowed_to(query.owner_id)?;
    let event_types = match api.settings.rules.catalogue.0.as_slice() {
        [] => api.store.event_types(owner.as_deref()).await?,
        catalogue => catalogue.to_vec(),
    };
    Ok(Json(EventTypes { event_types, wildcard: "*" }))
}
