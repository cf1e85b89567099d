//! Listing, summarising, replaying and discarding dead letters.

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::auth::Scope;
use super::deliveries::{self, Deliveries};
use super::error::ApiError;
use super::filters::{BulkChange, Count, DeliveryQuery, SummaryQuery};
use super::input::{Body, Params};
use super::{Reply, State, StatusReply};
use crate::delivery::{DeathReason, Status};
use crate::store::deliveries::{DeadGroup, Filter};

#[derive(Serialize, ToSchema)]
pub struct Summary {
    count: u64,
    /// Largest first, and 1,000 at most.
    groups: Vec<Group>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Group {
    subscription_id: Uuid,
    /// Null for an operator's hook.
    owner_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_id: Option<String>,
    /// Null once the subscription is deleted.
    host: Option<String>,
    reason: DeathReason,
    status_code: Option<u16>,
    count: u64,
    /// One of the group's.
    last_error: Option<String>,
    oldest_at: Timestamp,
    newest_at: Timestamp,
}

/// List dead letters, newest first
#[utoipa::path(get, path = "/dead-letters", params(DeliveryQuery), responses((status = OK, body = Deliveries)))]
pub async fn list_dead_letters(
    api: State,
    scope: Scope,
    Params(mut query): Params<DeliveryQuery>,
) -> Reply<Deliveries> {
    deliveries::list(&api, &only_dead(query.take_filter(&scope)?)?, &query).await
}

/// Count dead letters by subscription, reason and status code
#[utoipa::path(get, path = "/dead-letters/summary", params(SummaryQuery), responses((status = OK, body = Summary)))]
pub async fn summarise_dead_letters(
    api: State,
    scope: Scope,
    Params(mut query): Params<SummaryQuery>,
) -> Reply<Summary> {
    let (count, groups) = api.store.summarise_dead(&only_dead(query.take_filter(&scope)?)?).await?;
    let view = |DeadGroup { subscription, reason, status_code, count, last_error, oldest_at, newest_at }| Group {
        subscription_id: subscription.id,
        owner_id: subscription.hook.is_none().then_some(subscription.owner),
        hook_id: subscription.hook.map(|hook| hook.id),
        host: subscription.target.map(|target| target.host().to_owned()),
        reason,
        status_code,
        count,
        last_error,
        oldest_at,
        newest_at,
    };
    Ok(Json(Summary { count, groups: groups.into_iter().map(view).collect() }))
}

/// Replay the matching dead letters, behind any fresh events
#[utoipa::path(
    post, path = "/dead-letters/replay", request_body = Option<BulkChange>, responses((status = ACCEPTED, body = Count))
)]
pub async fn replay_dead_letters(api: State, scope: Scope, Body(mut change): Body<BulkChange>) -> StatusReply<Count> {
    let (filter, dry_run) = (only_dead(change.take_filter(&scope)?)?, change.dry_run == Some(true));
    let count = api.store.replay_dead(&filter, &api.settings.policy, dry_run).await?;
    changed(&scope, &filter, "dead_letters.replay", count, dry_run)
}

/// Cancel the matching dead letters
#[utoipa::path(
    post, path = "/dead-letters/discard", request_body = Option<BulkChange>, responses((status = ACCEPTED, body = Count))
)]
pub async fn discard_dead_letters(api: State, scope: Scope, Body(mut change): Body<BulkChange>) -> StatusReply<Count> {
    let (filter, dry_run) = (only_dead(change.take_filter(&scope)?)?, change.dry_run == Some(true));
    let count = api.store.discard_dead(&filter, dry_run).await?;
    changed(&scope, &filter, "dead_letters.discard", count, dry_run)
}

fn changed(scope: &Scope, filter: &Filter, action: &str, count: u64, dry_run: bool) -> StatusReply<Count> {
    if !dry_run {
        let subject = filter.subscription_id.map_or("dead letters".to_owned(), String::from);
        scope.audit(filter.owner.as_deref(), action, subject, Some(count));
    }
    Ok((StatusCode::ACCEPTED, Json(Count { count })))
}

fn only_dead(filter: Filter) -> Result<Filter, ApiError> {
    match filter.status {
        None | Some(Status::DeadLetter) => Ok(Filter { status: Some(Status::DeadLetter), ..filter }),
        Some(_) => Err(ApiError::invalid("status", "a dead letter's status is always dead_letter")),
    }
}
