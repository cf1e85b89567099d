//! Routing a chunk of events to subscriptions.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use uuid::Uuid;

use super::routes::Routes;
use super::{Intake, Outcome, Receipt, interrupted};
use crate::delivery::id;
use crate::event::{Event, OWN_SOURCE};
use crate::store::Result;
use crate::store::admit::{Arrival, Rejected, Route};
use crate::subscription::routing::Routing;
use crate::subscription::{Catalogue, OPERATOR, Subscription};

/// A commit stops growing at either, so that none keeps other owners' events waiting for long.
pub const CHUNK_ROWS: usize = 500;
pub const CHUNK_BYTES: usize = 2 << 20;
/// Events' bytes times the subscriptions that look inside them. More than this is routed off the async threads.
const LIGHT_WORK: usize = 256 << 10;

/// What one caller wants committed.
#[derive(Default)]
pub struct Plan {
    /// The owners, and the subscriptions that they were taken to have.
    pub routed_by: Vec<(String, Arc<Routes>)>,
    pub arrivals: Vec<Arrival>,
    /// Owners, with an event type that they may not have received before.
    pub new_types: Vec<(Arc<Routes>, Arc<Event>)>,
    pub rejected: Vec<Rejected>,
}

/// What an event comes to unless it is a repeat.
pub struct Prospect {
    id: Uuid,
    deliveries: usize,
}

impl Intake {
    /// Plans as many of the first events as fit in a chunk.
    pub(super) async fn plan(&self, events: &VecDeque<Arc<Event>>) -> Result<(Plan, Vec<Prospect>)> {
        let hooks = self.routes.of(OPERATOR);
        let routes_of = |event: &Event| event.owner.as_deref().map(|owner| self.routes.of(owner));
        let chunk: Vec<_> = events.iter().take(CHUNK_ROWS).map(|event| (event.clone(), routes_of(event))).collect();
        let inspectors =
            |routes: &Option<Arc<Routes>>| hooks.inspectors + routes.as_ref().map_or(0, |it| it.inspectors);
        let work: usize = chunk.iter().map(|(event, routes)| event.data.len() * inspectors(routes)).sum();

        let settings = self.settings.clone();
        let plan = move || Plan::route(chunk, hooks, &settings.catalogue);
        if work <= LIGHT_WORK { Ok(plan()) } else { tokio::task::spawn_blocking(plan).await.map_err(|_| interrupted()) }
    }
}

impl Plan {
    /// Returns the delivery's id too.
    pub fn direct(subscription: Subscription, event: Event, catalogue: &Catalogue) -> (Self, Uuid) {
        let keys = Routing::new(&event, catalogue).unthrottled(&subscription);
        let id = id::of_event(Uuid::now_v7());
        let delivery = id::of_delivery(id, subscription.number);
        let routes = vec![Route { subscription: Arc::new(subscription), keys }];
        (Self { arrivals: vec![Arrival { id, event: Arc::new(event), routes }], ..Self::default() }, delivery)
    }

    pub fn rows(&self) -> usize {
        self.arrivals.iter().map(|arrival| arrival.routes.len().max(1)).sum::<usize>() + self.rejected.len()
    }

    pub fn bytes(&self) -> usize {
        let rejected = self.rejected.iter().map(|rejected| rejected.message.body.len());
        self.arrivals.iter().map(|arrival| arrival.event.size()).chain(rejected).sum()
    }

    fn route(
        events: Vec<(Arc<Event>, Option<Arc<Routes>>)>,
        hooks: Arc<Routes>,
        catalogue: &Catalogue,
    ) -> (Self, Vec<Prospect>) {
        let (mut plan, mut prospects, mut rows, mut bytes) = (Self::default(), Vec::new(), 0, 0);
        for (event, owners) in events {
            if rows >= CHUNK_ROWS || bytes >= CHUNK_BYTES {
                break;
            }
            let mut routing = Routing::new(&event, catalogue);
            let candidates = owners.iter().chain([&hooks]).flat_map(|routes| &routes.subscriptions);
            let route =
                |it: &Arc<Subscription>| routing.select(it).ok().map(|keys| Route { subscription: it.clone(), keys });
            let routes: Vec<_> = candidates.filter_map(route).collect();

            let id = id::of_event(Uuid::now_v7());
            prospects.push(Prospect { id, deliveries: routes.len() });
            let subscriber = owners.clone().filter(|owners| !owners.subscriptions.is_empty());
            plan.routed_by.extend(event.owner.clone().zip(owners));
            if subscriber.is_some() || !routes.is_empty() {
                // Only a hook can ask for the producer's whole message, which would double the event's size.
                let reaches_a_hook = routes.iter().any(|route| route.subscription.hook.is_some());
                let event =
                    if reaches_a_hook { event } else { Arc::new(Event { message: None, ..Event::clone(&event) }) };
                (rows, bytes) = (rows + routes.len().max(1), bytes + event.size());
                plan.new_types.extend(
                    subscriber
                        .filter(|it| event.source != OWN_SOURCE && !it.has_received(&event.kind))
                        .map(|it| (it, event.clone())),
                );
                plan.arrivals.push(Arrival { id, event, routes });
            }
        }
        plan.routed_by.push((OPERATOR.to_owned(), hooks));
        (plan, prospects)
    }
}

impl Prospect {
    pub fn receipt(&self, repeats: &HashSet<Uuid>) -> Receipt {
        match self.deliveries {
            _ if repeats.contains(&self.id) => Receipt { outcome: Outcome::Duplicate, deliveries: 0 },
            0 => Receipt { outcome: Outcome::Unmatched, deliveries: 0 },
            deliveries => Receipt { outcome: Outcome::Accepted, deliveries },
        }
    }
}
