//! Replaying, discarding and backfilling, in chunks short enough that intake never waits long for a lane's lock.

use std::collections::HashMap;
use std::time::Instant;

use jiff::Timestamp;
use uuid::Uuid;

use super::admit::{Arrival, Entry};
use super::deliveries::Filter;
use super::query::Query;
use super::{Result, Store};
use crate::delivery::id;
use crate::delivery::outcome::Policy;
use crate::subscription::routing::{Keys, WHOLE_SUBSCRIPTION};

const CHUNK: usize = 100;
const IDS_AT_ONCE: usize = 50_000;
const OF_A_LIVE_SUBSCRIPTION: &str = "d.subscription not in (select number from subscriptions where deleted)";

impl Store {
    /// Returns false if the delivery is still waiting, or its subscription was deleted.
    pub async fn replay(&self, delivery: Uuid, defaults: &Policy) -> Result<bool> {
        Ok(self.requeue(&[delivery], false, defaults).await? == 1)
    }

    /// Returns how many dead letters it replayed, or would.
    pub async fn replay_dead(&self, filter: &Filter, defaults: &Policy, dry_run: bool) -> Result<u64> {
        if dry_run {
            return self.matching_dead(filter).await?.require(OF_A_LIVE_SUBSCRIPTION).count(self, "deliveries d").await;
        }
        let (mut walk, mut count) = (DeadWalk::start(self, filter).await?, 0);
        while let Some(chunk) = walk.next_chunk().await? {
            count += self.requeue(&chunk, true, defaults).await? as u64;
        }
        Ok(count)
    }

    /// Returns how many dead letters it cancelled, or would.
    pub async fn discard_dead(&self, filter: &Filter, dry_run: bool) -> Result<u64> {
        if dry_run {
            return self.matching_dead(filter).await?.count(self, "deliveries d").await;
        }
        let sql = "
            update deliveries
            set status = 'cancelled', updated_at = now(), reason = null, dead_letter_id = null, dead_at = null
            where id in (select id from deliveries where id = any ($1) order by id for no key update)
                and status = 'dead_letter'
            returning id";
        let (mut walk, mut count) = (DeadWalk::start(self, filter).await?, 0);
        while let Some(chunk) = walk.next_chunk().await? {
            count += self.call(sql, &[&chunk], false).await?.len() as u64;
        }
        Ok(count)
    }

    /// Creates those of these deliveries that do not exist. All are to one subscription. Returns how many, or how
    /// many it would.
    pub async fn backfill(&self, arrivals: &[Arrival], defaults: &Policy, dry_run: bool) -> Result<u64> {
        let routed = arrivals.iter().flat_map(|arrival| arrival.routes.iter().map(move |route| (arrival, route)));
        let entries: Vec<_> = routed.map(|(arrival, route)| Entry::first(arrival, route, defaults)).collect();
        if dry_run {
            let sql = "select count(*) from unnest($1::entry[]) e where not exists (select from deliveries where id = e.delivery)";
            return Ok(self.value::<i64>(sql, &[&entries]).await?.unsigned_abs());
        }
        Ok(self.count_and_wake("select * from backfill($1)", &[&entries]).await? as u64)
    }

    async fn requeue(&self, deliveries: &[Uuid], in_bulk: bool, defaults: &Policy) -> Result<usize> {
        let mut numbers: Vec<_> = deliveries.iter().copied().map(id::subscription_of).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let live = self.subscriptions_numbered(&numbers).await?.into_iter().filter(|it| !it.deleted);
        let live: HashMap<_, _> = live.map(|subscription| (subscription.number, subscription)).collect();
        let entries = deliveries.iter().filter_map(|&delivery| {
            let subscription = live.get(&id::subscription_of(delivery))?;
            let keys =
                Keys { ordering: subscription.controls.ordered.then_some(WHOLE_SUBSCRIPTION), ..Keys::default() };
            Some(Entry::again(delivery, subscription, keys, defaults))
        });
        self.count_and_wake("select * from replay($1, $2)", &[&entries.collect::<Vec<_>>(), &in_bulk]).await
    }
}

/// The matching dead letters, oldest first. One that dies again during the walk is not met twice.
struct DeadWalk<'a> {
    store: &'a Store,
    filter: &'a Filter,
    began_at: Timestamp,
    after: Option<Uuid>,
    ids: std::vec::IntoIter<Uuid>,
    chunk_began: Instant,
}

impl<'a> DeadWalk<'a> {
    async fn start(store: &'a Store, filter: &'a Filter) -> Result<Self> {
        let began_at = store.value("select now()", &[]).await?;
        Ok(Self { store, filter, began_at, after: None, ids: Vec::new().into_iter(), chunk_began: Instant::now() })
    }

    async fn next_chunk(&mut self) -> Result<Option<Vec<Uuid>>> {
        // Resting as long as the last chunk took leaves the database at least half its time for fresh events.
        tokio::time::sleep(self.chunk_began.elapsed()).await;
        if self.ids.len() == 0 {
            let mut query: Query = self.store.matching_dead(self.filter).await?;
            query.filter("d.dead_at <= ?", Some(self.began_at)).filter("d.id > ?", self.after);
            let tail = format!("order by d.id limit {IDS_AT_ONCE}) found");
            let head = "select coalesce(array_agg(id order by id), '{}') from (select d.id from deliveries d";
            let rows = query.run(self.store, head, &tail).await?;
            let ids: Vec<Uuid> = rows.first().map(|row| row.try_get(0)).transpose()?.unwrap_or_default();
            self.after = ids.last().copied();
            self.ids = ids.into_iter();
        }
        self.chunk_began = Instant::now();
        Ok(Some(self.ids.by_ref().take(CHUNK).collect::<Vec<_>>()).filter(|chunk| !chunk.is_empty()))
    }
}
