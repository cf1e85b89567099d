//! What each subscription would do with an event, in words. The rules are the daemon's own.

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use crate::event::Event;
use crate::store::Store;
use crate::store::subscriptions::OwnerSubscriptions;
use crate::subscription::routing::{Keys, Miss, Routing};
use crate::subscription::{Catalogue, OPERATOR, Subscription};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    subscription_id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_id: Option<String>,
    host: Option<String>,
    /// A throttle stops a delivery only after it is made.
    pub makes_delivery: bool,
    stopped_by: Option<&'static str>,
    detail: String,
}

pub struct Judge<'a> {
    pub store: &'a Store,
    catalogue: &'a Catalogue,
    owners: HashMap<String, OwnerSubscriptions>,
}

impl<'a> Judge<'a> {
    /// The hooks of a file stand in for the stored ones, as they would after a reload.
    pub async fn new(
        store: &'a Store,
        catalogue: &'a Catalogue,
        file_hooks: Option<Vec<Subscription>>,
    ) -> Result<Self> {
        let mut owners = store.subscriptions_of(&[OPERATOR.to_owned()]).await?;
        if let Some((file_hooks, OwnerSubscriptions { subscriptions: stored, .. })) =
            file_hooks.zip(owners.get_mut(OPERATOR))
        {
            let as_stored = |hook: Subscription| match stored.iter().find(|it| it.hook_id() == hook.hook_id()) {
                Some(earlier) => hook.replacing(earlier),
                None => hook,
            };
            *stored = file_hooks.into_iter().map(as_stored).collect();
        }
        Ok(Self { store, catalogue, owners })
    }

    /// For its owner's subscriptions, and the hooks that see that owner.
    pub async fn verdicts(&mut self, event: &Event) -> Result<Vec<Verdict>> {
        let owners = Vec::from_iter(event.owner.iter().cloned().chain([OPERATOR.to_owned()]));
        if !self.owners.contains_key(&owners[0]) {
            self.owners.extend(self.store.subscriptions_of(&owners[..1]).await?);
        }
        let mut routing = Routing::new(event, self.catalogue);
        let mut verdicts = Vec::new();
        for subscription in owners.iter().filter_map(|owner| self.owners.get(owner)).flat_map(|it| &it.subscriptions) {
            let selected = routing.select(subscription);
            let (stopped_by, detail) = match selected {
                Ok(keys) => self.fate(subscription, keys).await?,
                Err(Miss::Owner) => continue,
                Err(Miss::Inactive) => match subscription.disabled_reason {
                    Some(reason) => (Some("active"), format!("it was turned off ({reason})")),
                    None => (Some("active"), "it is inactive".to_owned()),
                },
                Err(Miss::Types) => (Some("types"), format!("it takes only {}", subscription.event_types.join(", "))),
                Err(Miss::Catalogue) => (Some("catalogue"), format!("EVENT_TYPES does not list {}", event.kind)),
                Err(Miss::Filter) => (
                    Some("filter"),
                    format!("does not match {}", serde_json::to_string(&subscription.controls.filter)?),
                ),
                Err(Miss::Severity) => {
                    let floor = serde_json::to_string(&subscription.controls.min_severity)?;
                    (Some("minSeverity"), format!("the severity is below {floor}"))
                }
            };
            verdicts.push(Verdict {
                subscription_id: subscription.id,
                hook_id: subscription.hook_id().map(str::to_owned),
                host: subscription.target.as_ref().map(|target| target.host().to_owned()),
                makes_delivery: selected.is_ok(),
                stopped_by,
                detail,
            });
        }
        Ok(verdicts)
    }

    async fn fate(&self, subscription: &Subscription, keys: Keys) -> Result<(Option<&'static str>, String)> {
        let quiet_until = match keys.throttle {
            Some(key) => self.store.quiet_until(subscription.number, key).await?,
            None => None,
        };
        Ok(match quiet_until {
            _ if subscription.is_held() => (None, "gets it, but it is held until the subscription resumes".to_owned()),
            Some(until) if keys.are_suppressed(quiet_until, Timestamp::now()) => {
                (Some("throttle"), format!("suppressed: its key is quiet until {until:.0}"))
            }
            _ if keys.bypasses_throttle => (None, "gets it, bypassing the throttle".to_owned()),
            _ => (None, "gets it".to_owned()),
        })
    }
}
