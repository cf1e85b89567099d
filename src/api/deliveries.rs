//! The delivery log's routes.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use uuid::Uuid;

use super::auth::Scope;
use super::error::ApiError;
use super::filters::{DeliveryCursor, DeliveryQuery, OwnerQuery, next_cursor, page_size};
use super::input::{Body, Id, NoParams, Params};
use super::{Api, Reply, State, StatusReply};
use crate::delivery::{DeathReason, Status, envelope};
use crate::store::deliveries::{Delivery, Filter, RecordedAttempt};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Delivery)]
pub struct DeliveryView {
    id: Uuid,
    subscription_id: Uuid,
    /// The event's. Null when it has none.
    owner_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_id: Option<String>,
    event_id: String,
    event_type: String,
    /// The envelope.
    #[schema(value_type = Object)]
    payload: Box<RawValue>,
    status: Status,
    attempts: u32,
    max_attempts: u32,
    created_at: Timestamp,
    updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_attempt_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_status_code: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delivered_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_lettered_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<DeathReason>,
    /// That of its current DLQ message, from the moment it dies until it is replayed or discarded.
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter_id: Option<Uuid>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deliveries {
    deliveries: Vec<DeliveryView>,
    count: usize,
    next_cursor: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Attempt {
    id: String,
    delivery_id: Uuid,
    number: u32,
    duration_ms: u32,
    attempted_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_code: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// The first 1 KiB, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    response_body: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempts {
    delivery_id: Uuid,
    attempts: Vec<Attempt>,
    count: usize,
}

#[derive(Serialize, ToSchema)]
pub struct Stats {
    #[schema(value_type = BTreeMap<String, u64>)]
    deliveries: BTreeMap<Status, u64>,
}

/// List deliveries, newest first
#[utoipa::path(get, path = "/deliveries", params(DeliveryQuery), responses((status = OK, body = Deliveries)))]
pub async fn list_deliveries(api: State, scope: Scope, Params(mut query): Params<DeliveryQuery>) -> Reply<Deliveries> {
    list(&api, &query.take_filter(&scope)?, &query).await
}

/// Read a delivery
#[utoipa::path(get, path = "/deliveries/{id}", responses((status = OK, body = DeliveryView)))]
pub async fn get_delivery(api: State, scope: Scope, Id(id): Id, _: Params<NoParams>) -> Reply<DeliveryView> {
    Ok(Json(find_delivery(&api, scope.owner(), id).await?.into()))
}

/// List a delivery's attempts, oldest first
#[utoipa::path(get, path = "/deliveries/{id}/attempts", responses((status = OK, body = Attempts)))]
pub async fn list_attempts(api: State, scope: Scope, Id(id): Id, _: Params<NoParams>) -> Reply<Attempts> {
    find_delivery(&api, scope.owner(), id).await?;
    let view = |RecordedAttempt { number, duration_ms, attempted_at, status_code, error, response_body }| Attempt {
        id: format!("{id}.{number}"),
        delivery_id: id,
        number,
        duration_ms,
        attempted_at,
        status_code,
        error,
        response_body: response_body.map(|body| String::from_utf8_lossy(&body).into_owned()),
    };
    let attempts: Vec<_> = api.store.attempts(id).await?.into_iter().map(view).collect();
    Ok(Json(Attempts { delivery_id: id, count: attempts.len(), attempts }))
}

/// Send a delivery again, with the same id and a new budget of attempts
#[utoipa::path(post, path = "/deliveries/{id}/replay", responses((status = ACCEPTED, body = DeliveryView)))]
pub async fn replay_delivery(api: State, scope: Scope, Id(id): Id, _: Body<NoParams>) -> StatusReply<DeliveryView> {
    let before = find_delivery(&api, scope.owner(), id).await?;
    if api.store.subscription(None, before.subscription_id).await?.is_none() {
        return Err(ApiError::conflict("its subscription was deleted"));
    }
    if !api.store.replay(id, &api.settings.policy).await? {
        return Err(ApiError::conflict("it is still waiting to be delivered"));
    }
    scope.audit(before.event.owner.as_deref(), "delivery.replay", id, None);
    Ok((StatusCode::ACCEPTED, Json(find_delivery(&api, scope.owner(), id).await?.into())))
}

/// Count deliveries by status
#[utoipa::path(get, path = "/stats", params(OwnerQuery), responses((status = OK, body = Stats)))]
pub async fn stats(api: State, scope: Scope, Params(query): Params<OwnerQuery>) -> Reply<Stats> {
    Ok(Json(Stats { deliveries: api.store.count_by_status(scope.narrowed_to(query.owner_id)?.as_deref()).await? }))
}

pub(super) async fn list(api: &Api, filter: &Filter, paging: &DeliveryQuery) -> Reply<Deliveries> {
    if paging.offset.is_some() && paging.cursor.is_some() {
        return Err(ApiError::invalid("offset", "cannot be used together with cursor"));
    }
    let after = paging.cursor.map(|DeliveryCursor(created_at, id)| (created_at, id));
    let page = api.store.deliveries(filter, after, paging.offset.unwrap_or(0), page_size(paging.limit)?).await?;
    let next_cursor = next_cursor(&page, |last| DeliveryCursor(last.created_at, last.id));
    Ok(Json(Deliveries {
        count: page.items.len(),
        deliveries: page.items.into_iter().map(Into::into).collect(),
        next_cursor,
    }))
}

pub(super) async fn find_delivery(api: &Api, owner: Option<&str>, id: Uuid) -> Result<Delivery, ApiError> {
    api.store.delivery(owner, id).await?.ok_or_else(|| ApiError::not_found("delivery"))
}

impl From<Delivery> for DeliveryView {
    fn from(delivery: Delivery) -> Self {
        let updated_if = |status| (delivery.status == status).then_some(delivery.updated_at);
        Self {
            id: delivery.id,
            subscription_id: delivery.subscription_id,
            owner_id: delivery.event.owner.clone(),
            event_id: delivery.event.id.clone(),
            event_type: delivery.event.kind.clone(),
            payload: envelope::raw(&delivery.event, delivery.subscription_id),
            status: delivery.status,
            attempts: delivery.attempts,
            max_attempts: delivery.max_attempts,
            created_at: delivery.created_at,
            updated_at: delivery.updated_at,
            next_attempt_at: delivery.next_attempt_at.or(updated_if(Status::Pending)),
            delivered_at: updated_if(Status::Delivered),
            hook_id: delivery.hook_id,
            last_error: delivery.last_error,
            last_status_code: delivery.last_status_code,
            dead_lettered_at: delivery.dead_at,
            reason: delivery.reason,
            dead_letter_id: delivery.dead_letter_id,
        }
    }
}
