//! Owners' subscriptions, cached. The cache may be stale or empty: every commit checks the versions that it used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::store::subscriptions::OwnerSubscriptions;
use crate::subscription::Subscription;

/// Past this many subscriptions the cache starts afresh.
const MOST_CACHED: usize = 100_000;
const MOST_TYPES_REMEMBERED: usize = 200;

/// The default is what is assumed of an unknown owner: that it never had a subscription. So the many owners who have
/// none cost neither a query nor memory.
#[derive(Default)]
pub struct Routes {
    pub version: i64,
    /// Not a `Vec`, which would keep the far larger allocation that it is collected from.
    pub subscriptions: Box<[Arc<Subscription>]>,
    /// How many of them look inside an event.
    pub inspectors: usize,
    /// Event types that the owner is known to have received.
    types: Mutex<HashSet<String>>,
}

#[derive(Default)]
pub struct RouteCache {
    owners: Mutex<(HashMap<String, Arc<Routes>>, usize)>,
    unknown: Arc<Routes>,
}

impl Routes {
    pub fn has_received(&self, kind: &str) -> bool {
        self.types.lock().contains(kind)
    }

    pub fn note_received(&self, kind: &str) {
        let mut types = self.types.lock();
        if types.len() < MOST_TYPES_REMEMBERED {
            types.insert(kind.to_owned());
        }
    }
}

impl RouteCache {
    pub fn of(&self, owner: &str) -> Arc<Routes> {
        self.owners.lock().0.get(owner).unwrap_or(&self.unknown).clone()
    }

    pub fn refresh(&self, loaded: HashMap<String, OwnerSubscriptions>) {
        let (owners, weight) = &mut *self.owners.lock();
        if *weight > MOST_CACHED {
            (*owners, *weight) = (HashMap::new(), 0);
        }
        for (owner, OwnerSubscriptions { version, subscriptions }) in loaded {
            *weight += 1 + subscriptions.len();
            let inspectors = subscriptions.iter().filter(|subscription| subscription.looks_inside()).count();
            // Routing needs no credentials.
            let subscriptions =
                subscriptions.into_iter().map(|it| Arc::new(Subscription { target: None, ..it })).collect();
            let routes = Routes { version, subscriptions, inspectors, types: Mutex::default() };
            *weight -= owners.insert(owner, Arc::new(routes)).map_or(0, |old| 1 + old.subscriptions.len());
        }
    }
}
