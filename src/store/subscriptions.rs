//! Reading and writing subscriptions.

use std::collections::HashMap;

use serde_json::Value;
use tokio_postgres::Row;
use uuid::Uuid;

use super::composite::Record;
use super::{Result, Store, StoreError, Wake, int, variant};
use crate::subscription::health::Health;
use crate::subscription::{Controls, Subscription, Target};

const CHUNK: i32 = 1000;
const NOT_UNDER_THE_KEY: &str = "subscriptions s where target is not null and key_id is distinct from $1";

composite! {
    struct SubscriptionRow<'a> {
        id: Uuid,
        owner_id: &'a str,
        revision: i64,
        hook: Option<Value>,
        description: &'a str,
        event_types: &'a [String],
        active: bool,
        disabled_reason: Option<&'a str>,
        deleted: bool,
        controls: String,
        paused: bool,
        timeout_seconds: Option<i32>,
        target: Option<Vec<u8>>,
        key_id: Option<&'a str>,
    }
}

/// An owner's live subscriptions as of a version, which is zero for one who never had any.
#[derive(Default)]
pub struct OwnerSubscriptions {
    pub version: i64,
    pub subscriptions: Vec<Subscription>,
}

impl Store {
    /// Returns nothing when the owner already has `most`, or a hook with that id exists.
    pub async fn create_subscription(&self, new: &Subscription, most: u32) -> Result<Option<Subscription>> {
        let rows = self.rows("select s from create_subscription($1, $2) s", &[&self.row_of(new)?, &int(most)]).await?;
        rows.first().map(|row| self.read_subscription(&row.try_get("s")?)).transpose()
    }

    /// Returns false, and stores nothing, when the subscription has changed since this revision was read.
    pub async fn update_subscription(&self, edited: &Subscription) -> Result<bool> {
        let row = self.row("select update_subscription($1)", &[&self.row_of(edited)?]).await?;
        let Some(woken) = row.try_get::<_, Option<Vec<Record>>>(0)? else { return Ok(false) };
        self.signals().wake_lanes(Wake::read_all(&woken)?);
        if !edited.controls.ordered && !edited.deleted {
            let (sql, saved_revision) = ("select * from drop_order($1, $2, $3)", edited.revision + 1);
            while self.count_and_wake(sql, &[&edited.number, &saved_revision, &CHUNK]).await? > 0 {}
        }
        Ok(true)
    }

    /// Wipes its credentials and cancels its waiting deliveries. Returns false as `update_subscription` does.
    pub async fn delete_subscription(&self, subscription: &Subscription) -> Result<bool> {
        let wiped = Subscription {
            deleted: true,
            active: false,
            target: None,
            // A template may hold a routing key or the like.
            controls: Controls::default(),
            ..subscription.clone()
        };
        if !self.update_subscription(&wiped).await? {
            return Ok(false);
        }
        while self.value::<i32>("select cancel_waiting($1, $2)", &[&wiped.number, &CHUNK]).await? > 0 {}
        Ok(true)
    }

    /// A subscription that is not deleted. With no `owner`, anyone's.
    pub async fn subscription(&self, owner: Option<&str>, id: Uuid) -> Result<Option<(Subscription, Health)>> {
        let sql = "
            select s, h from subscriptions s join leases h on h.subscription = s.number
            where s.id = $1 and not s.deleted and ($2::text is null or s.owner_id = $2)";
        self.rows(sql, &[&id, &owner]).await?.first().map(|row| self.with_health(row)).transpose()
    }

    /// Oldest first, from the one after number `after`.
    pub async fn subscriptions(
        &self,
        owner: Option<&str>,
        after: i32,
        most: usize,
    ) -> Result<Vec<(Subscription, Health)>> {
        let mut query = super::query::Query::new();
        query.require("not s.deleted").filter("s.owner_id = ?", owner).filter("s.number > ?", Some(after));
        let select = "select s, h from subscriptions s join leases h on h.subscription = s.number";
        let rows = query.run(self, select, &format!("order by s.number limit {}", int(most))).await?;
        rows.iter().map(|row| self.with_health(row)).collect()
    }

    /// Has an entry for each of `owners`.
    pub async fn subscriptions_of(&self, owners: &[String]) -> Result<HashMap<String, OwnerSubscriptions>> {
        let sql = "
            select o.id, o.version,
                array(select s from subscriptions s where s.owner_id = o.id and not s.deleted order by s.number) as live
            from owners o where o.id = any ($1)";
        let mut found: HashMap<_, _> = owners.iter().map(|id| (id.clone(), OwnerSubscriptions::default())).collect();
        for row in self.call(sql, &[&owners], false).await? {
            let live: Vec<Record> = row.try_get("live")?;
            let subscriptions = live.iter().map(|record| self.read_subscription(record)).collect::<Result<_>>()?;
            found.insert(row.try_get("id")?, OwnerSubscriptions { version: row.try_get("version")?, subscriptions });
        }
        Ok(found)
    }

    /// Deleted ones too.
    pub(super) async fn subscriptions_numbered(&self, numbers: &[i32]) -> Result<Vec<Subscription>> {
        let rows = self.call("select s from subscriptions s where number = any ($1)", &[&numbers], false).await?;
        rows.iter().map(|row| self.read_subscription(&row.try_get("s")?)).collect()
    }

    pub async fn count_to_reseal(&self) -> Result<u64> {
        let Some(newest) = self.shared.keyring.newest_id() else { return Ok(0) };
        let sql = format!("select count(*) from {NOT_UNDER_THE_KEY}");
        Ok(self.value::<i64>(&sql, &[&newest]).await?.unsigned_abs())
    }

    /// Encrypts under the newest key whatever is not. Returns how many subscriptions that was.
    pub async fn reseal(&self) -> Result<usize> {
        let Some(newest) = self.shared.keyring.newest_id() else { return Ok(0) };
        let find = format!("select s from {NOT_UNDER_THE_KEY} limit 100");
        let save = "update subscriptions set target = $3, key_id = $4 where id = $1 and revision = $2";
        let mut count = 0;
        loop {
            let rows = self.rows(&find, &[&newest]).await?;
            if rows.is_empty() {
                return Ok(count);
            }
            for row in rows {
                let subscription = self.read_subscription(&row.try_get("s")?)?;
                let sealed = self.row_of(&subscription)?;
                self.rows(save, &[&sealed.id, &sealed.revision, &sealed.target, &sealed.key_id]).await?;
                count += 1;
            }
        }
    }

    /// A subscription whose credentials or controls cannot be read comes back with no target, and so is held: one bad
    /// row must not fail the batch that it is in.
    pub(super) fn read_subscription(&self, row: &Record) -> Result<Subscription> {
        let id = row.get("id")?;
        let controls: Option<Controls> = serde_json::from_str(row.get("controls")?).ok();
        let (stored, key_id): (Option<&[u8]>, _) = (row.get("target")?, row.get("key_id")?);
        let opened = stored.and_then(|stored| self.shared.keyring.open(id, key_id, stored));
        let target: Option<Target> = opened.and_then(|json| serde_json::from_slice(&json).ok());
        Ok(Subscription {
            id,
            number: row.get("number")?,
            revision: row.get("revision")?,
            owner: row.get("owner_id")?,
            hook: row.get::<Option<Value>>("hook")?.and_then(|hook| serde_json::from_value(hook).ok()),
            description: row.get("description")?,
            event_types: row.get("event_types")?,
            active: row.get("active")?,
            disabled_reason: row.get::<Option<&str>>("disabled_reason")?.map(variant).transpose()?,
            deleted: row.get("deleted")?,
            target: target.filter(|_| controls.is_some()),
            controls: controls.unwrap_or_default(),
            created_at: row.get("created_at")?,
            updated_at: row.get("updated_at")?,
        })
    }

    fn with_health(&self, row: &Row) -> Result<(Subscription, Health)> {
        Ok((self.read_subscription(&row.try_get("s")?)?, read_health(&row.try_get("h")?)?))
    }

    fn row_of<'a>(&'a self, subscription: &'a Subscription) -> Result<SubscriptionRow<'a>> {
        let unwritable = |error: serde_json::Error| StoreError::Refused(error.to_string());
        let json = subscription.target.as_ref().map(serde_json::to_vec).transpose().map_err(unwritable)?;
        let target = json.and_then(|json| self.shared.keyring.seal(subscription.id, json));
        if target.is_none() && !subscription.deleted {
            return Err(StoreError::Unavailable("SECRETS_KEY cannot open this subscription".into()));
        }
        Ok(SubscriptionRow {
            id: subscription.id,
            owner_id: &subscription.owner,
            revision: subscription.revision,
            hook: subscription.hook.as_ref().map(serde_json::to_value).transpose().map_err(unwritable)?,
            description: &subscription.description,
            event_types: &subscription.event_types,
            active: subscription.active,
            disabled_reason: subscription.disabled_reason.map(|reason| reason.as_str()),
            deleted: subscription.deleted,
            controls: serde_json::to_string(&subscription.controls).map_err(unwritable)?,
            paused: subscription.controls.paused,
            timeout_seconds: subscription.controls.timeout_seconds.map(int),
            key_id: self.shared.keyring.newest_id().filter(|_| target.is_some()),
            target,
        })
    }
}

pub(super) fn read_health(lease: &Record) -> Result<Health> {
    Ok(Health {
        failures: lease.get::<i32>("failures")?.unsigned_abs(),
        failing_since: lease.get("failing_since")?,
        last_success_at: lease.get("last_success_at")?,
        breaker_open: lease.get("breaker_open")?,
        announced: lease.get("announced")?,
    })
}
