//! A subscription as callers see it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::subscription::health::Health;
use crate::subscription::{Controls, DisabledReason, Subscription, Target};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Subscription)]
pub struct SubscriptionView {
    id: Uuid,
    /// Null for an operator's hook.
    owner_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_id: Option<String>,
    /// A password in it is masked.
    url: String,
    description: String,
    event_types: Vec<String>,
    active: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    disabled_reason: Option<DisabledReason>,
    #[serde(flatten)]
    controls: Controls,
    /// Their values are masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<BTreeMap<String, String>>,
    health: HealthView,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// Only at creation and rotation.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Health)]
struct HealthView {
    state: HealthState,
    consecutive_failures: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    failing_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_success_at: Option<Timestamp>,
}

/// Failing once the breaker has opened or a delivery has died, and until the next success.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum HealthState {
    Healthy,
    Failing,
}

impl SubscriptionView {
    pub fn new((subscription, health): (Subscription, Health)) -> Self {
        let target = subscription.target.as_ref();
        let is_failing =
            health.announced || health.breaker_open || subscription.disabled_reason == Some(DisabledReason::Failing);
        Self {
            id: subscription.id,
            owner_id: subscription.hook.is_none().then_some(subscription.owner),
            hook_id: subscription.hook.map(|hook| hook.id),
            url: target.map(Target::masked_url).unwrap_or_default(),
            description: subscription.description,
            event_types: subscription.event_types,
            active: subscription.active,
            disabled_reason: subscription.disabled_reason,
            controls: subscription.controls,
            headers: target.map(Target::masked_headers).filter(|headers| !headers.is_empty()),
            health: HealthView {
                state: if is_failing { HealthState::Failing } else { HealthState::Healthy },
                consecutive_failures: health.failures,
                failing_since: health.failing_since,
                last_success_at: health.last_success_at,
            },
            created_at: subscription.created_at,
            updated_at: subscription.updated_at,
            secret: None,
        }
    }

    pub fn with_secret(self, secret: Option<String>) -> Self {
        Self { secret, ..self }
    }
}
