//! Routing kept events to a subscription that never got them.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Intake, interrupted};
use crate::event::Event;
use crate::store::admit::{Arrival, Route};
use crate::store::{Result, Walk, events};
use crate::subscription::Subscription;
use crate::subscription::routing::Routing;

const CHUNK: usize = 100;

impl Intake {
    /// Over the events received from `since` to `until`. Returns how many deliveries it created, or would.
    pub async fn backfill(
        &self,
        subscription: Subscription,
        since: Timestamp,
        until: Timestamp,
        dry_run: bool,
    ) -> Result<u64> {
        let store = self.store.for_api();
        let owner = Some(subscription.owner.clone());
        let filter = events::Filter { owner, since: Some(since), until: Some(until), ..events::Filter::default() };
        let subscription = Arc::new(subscription);
        let (mut count, mut after) = (0, None);
        loop {
            let page = store.events(&filter, Walk::OldestFirst, after, CHUNK).await?;
            after = page.items.last().map(|(id, _)| *id).or(after);
            let (subscription, settings) = (subscription.clone(), self.settings.clone());
            let route = move |(id, event): (Uuid, Arc<Event>)| {
                let keys = Routing::new(&event, &settings.catalogue).select(&subscription).ok()?;
                Some(Arrival { id, event, routes: vec![Route { subscription: subscription.clone(), keys }] })
            };
            let routed =
                tokio::task::spawn_blocking(move || page.items.into_iter().filter_map(route).collect::<Vec<_>>());
            let arrivals = routed.await.map_err(|_| interrupted())?;
            if !arrivals.is_empty() {
                count += store.backfill(&arrivals, &self.settings.policy, dry_run).await?;
            }
            if !page.has_more {
                return Ok(count);
            }
        }
    }
}
