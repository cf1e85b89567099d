//! What only the admin has: rejected messages, the installation's status, and erasure.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::auth::{Admin, is_owner_id};
use super::error::ApiError;
use super::filters::{next_cursor, page_size};
use super::input::{Body, Ids, NoParams, Params, Text, Time};
use super::{Reply, State, StatusReply};
use crate::delivery::id;
use crate::event::Reason;
use crate::store::Walk;
use crate::store::erase::Erased;
use crate::store::rejected::{Filter, StoredRejection};
use crate::store::status::Overview;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RejectedQuery {
    reason: Option<Reason>,
    ids: Option<Ids>,
    since: Option<Time>,
    until: Option<Time>,
    /// 1 to 200, and 50 by default.
    limit: Option<usize>,
    /// The last page's `nextCursor`.
    cursor: Option<Uuid>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryRejected {
    reason: Option<Reason>,
    ids: Option<Ids>,
    since: Option<Time>,
    until: Option<Time>,
    /// Only count.
    dry_run: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct RejectedMessage {
    id: Uuid,
    reason: Reason,
    detail: String,
    queue: String,
    /// SQS's.
    message_id: String,
    /// The producer's message.
    #[schema(value_type = String)]
    body: Arc<str>,
    rejected_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RejectedMessages {
    rejected: Vec<RejectedMessage>,
    count: usize,
    next_cursor: String,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retried {
    count: u64,
    recovered: u64,
    still_rejected: u64,
}

#[derive(Serialize, ToSchema)]
pub struct InstallationStatus {
    version: &'static str,
    #[serde(flatten)]
    overview: Overview,
}

#[derive(Serialize, ToSchema)]
pub struct Erasure {
    deleted: Erased,
}

/// List the messages that made no event, newest first
#[utoipa::path(get, path = "/rejected", params(RejectedQuery), responses((status = OK, body = RejectedMessages)))]
pub async fn list_rejected(api: State, _: Admin, Params(query): Params<RejectedQuery>) -> Reply<RejectedMessages> {
    let filter = filter(query.reason, query.ids, query.since, query.until);
    let page = api.store.rejected(&filter, Walk::NewestFirst, query.cursor, page_size(query.limit)?).await?;
    let (count, next_cursor) = (page.items.len(), next_cursor(&page, |last| last.id));
    let view = |StoredRejection { id, rejection, message }| RejectedMessage {
        id,
        reason: rejection.reason,
        detail: rejection.detail,
        queue: message.queue,
        message_id: message.sqs_id,
        body: message.body,
        rejected_at: id::time_of(id),
    };
    Ok(Json(RejectedMessages { rejected: page.items.into_iter().map(view).collect(), count, next_cursor }))
}

/// Read rejected messages again, under this replica's settings
#[utoipa::path(
    post, path = "/rejected/retry", request_body = Option<RetryRejected>, responses((status = ACCEPTED, body = Retried))
)]
pub async fn retry_rejected(api: State, admin: Admin, Body(retry): Body<RetryRejected>) -> StatusReply<Retried> {
    let filter = filter(retry.reason, retry.ids, retry.since, retry.until);
    if retry.dry_run == Some(true) {
        let count = api.store.count_rejected(&filter).await?;
        return Ok((StatusCode::ACCEPTED, Json(Retried { count, ..Retried::default() })));
    }
    let (recovered, still_rejected) = api.intake.retry_rejected(&filter).await?;
    admin.audit(None, "rejected.retry", "rejected messages", Some(recovered));
    Ok((StatusCode::ACCEPTED, Json(Retried { count: recovered + still_rejected, recovered, still_rejected })))
}

/// Show the replicas, the queues and the backlog
#[utoipa::path(get, path = "/status", responses((status = OK, body = InstallationStatus)))]
pub async fn status(api: State, _: Admin, _: Params<NoParams>) -> Reply<InstallationStatus> {
    Ok(Json(InstallationStatus { version: env!("CARGO_PKG_VERSION"), overview: api.store.overview().await? }))
}

/// Erase all that is kept of an owner
#[utoipa::path(delete, path = "/owners/{id}", responses((status = OK, body = Erasure)))]
pub async fn erase_owner(
    api: State,
    admin: Admin,
    path: Result<Path<String>, PathRejection>,
    _: Params<NoParams>,
) -> Reply<Erasure> {
    let Path(owner) = path.ok().filter(|owner| is_owner_id(owner)).ok_or_else(|| ApiError::not_found("owner"))?;
    let deleted = api.store.erase_owner(&owner).await?;
    admin.audit(Some(&owner), "owner.erase", &owner, Some(deleted.events.unsigned_abs()));
    Ok(Json(Erasure { deleted }))
}

/// Erase an event, with its deliveries and their attempts
#[utoipa::path(delete, path = "/owners/{id}/events/{eventId}", responses((status = OK, body = Erasure)))]
pub async fn erase_event(
    api: State,
    admin: Admin,
    path: Result<Path<(String, Text)>, PathRejection>,
    _: Params<NoParams>,
) -> Reply<Erasure> {
    let Path((owner, event_id)) =
        path.ok().filter(|path| is_owner_id(&path.0.0)).ok_or_else(|| ApiError::not_found("event"))?;
    let event_id = String::from(event_id);
    let deleted = api.store.erase_event(&owner, &event_id).await?;
    admin.audit(Some(&owner), "event.erase", event_id, Some(deleted.events.unsigned_abs()));
    Ok(Json(Erasure { deleted }))
}

fn filter(reason: Option<Reason>, ids: Option<Ids>, since: Option<Time>, until: Option<Time>) -> Filter {
    Filter { reason, ids: ids.map(|Ids(ids)| ids), since: since.map(|Time(it)| it), until: until.map(|Time(it)| it) }
}
