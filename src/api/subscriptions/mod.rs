//! The subscription routes.

mod view;

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::auth::{Owner, Scope};
use super::deliveries::{DeliveryView, find_delivery};
use super::error::ApiError;
use super::filters::Count;
use super::input::{Body, Id, NoParams, Params, Text, Time};
use super::{Api, Reply, State, StatusReply};
use crate::delivery::signature;
use crate::event::{Event, TEST_TYPE};
use crate::subscription::controls::within;
use crate::subscription::health::Health;
use crate::subscription::{Changes, Subscription};
use view::SubscriptionView;

const DAY: u32 = 86_400;
/// An owner's own list is always whole. This pages the admin's.
const FEWEST_IN_A_PAGE: usize = 10_000;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// On the admin routes only.
    owner_id: Option<Text>,
    /// The last page's `nextCursor`.
    cursor: Option<i32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subscriptions {
    subscriptions: Vec<SubscriptionView>,
    count: usize,
    /// Only on an admin's list that has more.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    deleted: bool,
    id: Uuid,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rotation {
    /// How long older secrets still sign: a day by default, and 30 days at most.
    overlap_seconds: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backfill {
    /// On when events were received.
    since: Time,
    until: Option<Time>,
    dry_run: Option<bool>,
}

/// List subscriptions, oldest first
#[utoipa::path(get, path = "/subscriptions", params(ListQuery), responses((status = OK, body = Subscriptions)))]
pub async fn list_subscriptions(api: State, scope: Scope, Params(query): Params<ListQuery>) -> Reply<Subscriptions> {
    let owner = scope.narrowed_to(query.owner_id)?;
    let most = FEWEST_IN_A_PAGE.max(api.settings.max_subscriptions_per_owner as usize + 1);
    let found = api.store.subscriptions(owner.as_deref(), query.cursor.unwrap_or(0), most).await?;
    let next_cursor = found.get(most - 1).map(|(last, _)| last.number.to_string());
    Ok(Json(Subscriptions {
        count: found.len(),
        subscriptions: found.into_iter().map(SubscriptionView::new).collect(),
        next_cursor,
    }))
}

/// Create a subscription
#[utoipa::path(post, path = "/subscriptions", request_body = Changes, responses((status = CREATED, body = SubscriptionView)))]
pub async fn create_subscription(
    api: State,
    owner: Owner,
    Body(fields): Body<Changes>,
) -> StatusReply<SubscriptionView> {
    let (now, most) = (Timestamp::now(), api.settings.max_subscriptions_per_owner);
    let new =
        fields.create(Subscription::blank(Uuid::now_v7(), &owner.id, now), Some(new_secret()), &api.settings.rules)?;
    let secret = new.target.as_ref().and_then(|target| target.secrets(now).pop()).map(str::to_owned);
    let created = api.store.create_subscription(&new, most).await?;
    let created =
        created.ok_or_else(|| ApiError::conflict(format!("an owner may have at most {most} subscriptions")))?;
    owner.audit("subscription.create", created.id, None);
    Ok((StatusCode::CREATED, Json(SubscriptionView::new((created, Health::default())).with_secret(secret))))
}

/// Read a subscription
#[utoipa::path(get, path = "/subscriptions/{id}", responses((status = OK, body = SubscriptionView)))]
pub async fn get_subscription(api: State, scope: Scope, Id(id): Id, _: Params<NoParams>) -> Reply<SubscriptionView> {
    Ok(Json(SubscriptionView::new(find(&api, scope.owner(), id).await?)))
}

/// Change some of a subscription's fields
#[utoipa::path(
    method(put, patch), path = "/subscriptions/{id}", request_body = Changes, responses((status = OK, body = SubscriptionView))
)]
pub async fn update_subscription(
    api: State,
    owner: Owner,
    Id(id): Id,
    Body(changes): Body<Changes>,
) -> Reply<SubscriptionView> {
    let view = edit(&api, &owner, id, |current| Ok(changes.clone().update(current, &api.settings.rules)?)).await?;
    owner.audit("subscription.update", id, None);
    Ok(Json(view))
}

/// Delete a subscription: wipe its credentials, cancel its waiting deliveries and keep its history
#[utoipa::path(delete, path = "/subscriptions/{id}", responses((status = OK, body = Deleted)))]
pub async fn delete_subscription(api: State, owner: Owner, Id(id): Id, _: Params<NoParams>) -> Reply<Deleted> {
    while !api.store.delete_subscription(&find(&api, Some(&owner.id), id).await?.0).await? {}
    owner.audit("subscription.delete", id, None);
    Ok(Json(Deleted { deleted: true, id }))
}

/// Give a subscription a new secret
#[utoipa::path(
    post, path = "/subscriptions/{id}/rotate-secret", request_body = Option<Rotation>,
    responses((status = OK, body = SubscriptionView))
)]
pub async fn rotate_secret(
    api: State,
    owner: Owner,
    Id(id): Id,
    Body(rotation): Body<Rotation>,
) -> Reply<SubscriptionView> {
    within("overlapSeconds", rotation.overlap_seconds, 0..=30 * DAY)?;
    let (secret, overlap) = (new_secret(), Duration::from_secs(rotation.overlap_seconds.unwrap_or(DAY).into()));
    let view = edit(&api, &owner, id, |mut current| {
        current.target.iter_mut().for_each(|target| target.rotate(secret.clone(), overlap, Timestamp::now()));
        Ok(current)
    });
    let view = view.await?;
    owner.audit("subscription.rotate_secret", id, None);
    Ok(Json(view.with_secret(Some(secret))))
}

/// Send a webhook.test event to a subscription
#[utoipa::path(post, path = "/subscriptions/{id}/test", responses((status = ACCEPTED, body = DeliveryView)))]
pub async fn test_subscription(api: State, owner: Owner, Id(id): Id, _: Body<NoParams>) -> StatusReply<DeliveryView> {
    let subscription = find_active(&api, &owner, id).await?;
    let data = json!({"message": "This is a test event from fanhook.", "subscriptionId": id}).to_string();
    let event_id = format!("evt_{}", Uuid::new_v4().simple());
    let event = Event::own(Some(owner.id.clone()), TEST_TYPE, event_id, Timestamp::now(), data);
    let delivery = api.intake.send_to(subscription, event).await?;
    owner.audit("subscription.test", id, None);
    Ok((StatusCode::ACCEPTED, Json(find_delivery(&api, Some(&owner.id), delivery).await?.into())))
}

/// Deliver the kept events that a subscription matches and never got
#[utoipa::path(
    post, path = "/subscriptions/{id}/backfill", request_body = Backfill, responses((status = ACCEPTED, body = Count))
)]
pub async fn backfill_subscription(
    api: State,
    owner: Owner,
    Id(id): Id,
    Body(span): Body<Backfill>,
) -> StatusReply<Count> {
    let (subscription, now, dry_run) =
        (find_active(&api, &owner, id).await?, Timestamp::now(), span.dry_run == Some(true));
    // An older event's delivery may have been purged already, and would be sent again.
    let since = span.since.0.max(now.checked_sub(api.settings.retention).unwrap_or(Timestamp::MIN));
    let until = span.until.map_or(crate::event::time::after(now, Duration::from_secs(1)), |Time(until)| until);
    let count = api.intake.backfill(subscription, since, until, dry_run).await?;
    if !dry_run {
        owner.audit("subscription.backfill", id, Some(count));
    }
    Ok((StatusCode::ACCEPTED, Json(Count { count })))
}

/// Applies `change` to the latest revision, again if another edit gets in first, so that neither undoes the other.
async fn edit(
    api: &Api,
    owner: &Owner,
    id: Uuid,
    change: impl Fn(Subscription) -> Result<Subscription, ApiError>,
) -> Result<SubscriptionView, ApiError> {
    while !api.store.update_subscription(&change(find(api, Some(&owner.id), id).await?.0)?).await? {}
    Ok(SubscriptionView::new(find(api, Some(&owner.id), id).await?))
}

async fn find(api: &Api, owner: Option<&str>, id: Uuid) -> Result<(Subscription, Health), ApiError> {
    api.store.subscription(owner, id).await?.ok_or_else(|| ApiError::not_found("subscription"))
}

async fn find_active(api: &Api, owner: &Owner, id: Uuid) -> Result<Subscription, ApiError> {
    let (subscription, _) = find(api, Some(&owner.id), id).await?;
    let inactive = || ApiError::conflict("an inactive subscription gets no new deliveries: set `active` to true first");
    Some(subscription).filter(|subscription| subscription.active).ok_or_else(inactive)
}

fn new_secret() -> String {
    signature::secret_from(rand::random())
}
