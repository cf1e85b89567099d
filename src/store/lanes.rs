//! A dispatcher's lease, and taking and reading lanes under it.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::composite::Record;
use super::subscriptions::read_health;
use super::{Result, Store, Wake, int};
use crate::subscription::Subscription;
use crate::subscription::health::Health;
use crate::subscription::routing::Keys;

/// A waiting delivery, without its event.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ticket {
    pub delivery: Uuid,
    pub bulk: bool,
    pub due_at: Timestamp,
    pub expires_at: Timestamp,
    /// Ever made, probes and those before a replay included.
    pub attempts: u32,
    /// How many failures it may have since it was queued, and how many it has had.
    pub budget: u32,
    pub failures: u32,
    /// Its event's, in bytes.
    pub size: usize,
    pub keys: Keys,
    /// The end of its throttle key's interval.
    pub quiet_until: Option<Timestamp>,
}

/// A lane that was just taken, or reloaded.
pub struct Claim {
    pub subscription: Subscription,
    pub lane: Wake,
    pub position: Position,
    pub next_start_at: Option<Timestamp>,
    pub health: Health,
    pub health_epoch: i32,
}

/// Of the rows that were queued up to the stamp `seen`, and are not in memory, none is due before `first_due`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub seen: Timestamp,
    pub first_due: Option<Timestamp>,
}

composite! {
    /// A request for the front of one of a lane's two lines.
    pub struct Look {
        pub subscription: i32,
        pub bulk: bool,
        pub since: Timestamp,
        pub most: i32,
    }
}

/// The answer to a look: the earliest rows, due or not.
pub struct Front {
    pub lane: Wake,
    pub tickets: Vec<Ticket>,
}

/// A delivery that died of its age.
pub struct Expired {
    pub subscription: i32,
    pub event_type: String,
}

pub struct Renewal {
    /// The database's time.
    pub clock: Timestamp,
    pub replicas: usize,
    /// Held by all replicas together.
    pub lanes: usize,
}

impl Store {
    /// The end of a throttle key's interval.
    pub async fn quiet_until(&self, subscription: i32, key: i64) -> Result<Option<Timestamp>> {
        let sql = "select max(quiet_until) from throttles where subscription = $1 and throttle_key = $2";
        self.value(sql, &[&subscription, &key]).await
    }

    pub async fn register_replica(&self, me: Uuid, lease: Duration) -> Result<()> {
        let sql = "insert into replicas (id, expires_at) values ($1, now() + make_interval(secs => $2))";
        self.rows(sql, &[&me, &lease.as_secs_f64()]).await.map(drop)
    }

    /// Returns nothing when another replica has evicted this one.
    pub async fn renew_lease(
        &self,
        me: Uuid,
        lanes: usize,
        lease: Duration,
        may_evict: bool,
    ) -> Result<Option<Renewal>> {
        let sql = "select * from renew_lease($1, $2, $3, $4)";
        let row = self.row(sql, &[&me, &int(lanes), &int(lease.as_millis()), &may_evict]).await?;
        let count = |name| row.try_get::<_, i32>(name).map(|count| count.unsigned_abs() as usize);
        let renewal = Renewal { clock: row.try_get("clock")?, replicas: count("replicas")?, lanes: count("lanes")? };
        Ok(row.try_get::<_, bool>("renewed")?.then_some(renewal))
    }

    /// Gives up the lease and all its lanes. The caller has no request in flight.
    pub async fn resign(&self, me: Uuid) -> Result<()> {
        self.rows("select evict($1, '-infinity')", &[&me]).await.map(drop)
    }

    /// The lanes that this replica holds, and those that are due and free.
    pub async fn due_lanes(&self, me: Uuid) -> Result<Vec<Wake>> {
        let rows = self.rows("select subscription, stamp, revision from due_lanes($1)", &[&me]).await?;
        let wake = |row: &tokio_postgres::Row| {
            Ok(Wake {
                subscription: row.try_get(0)?,
                stamp: row.try_get(1)?,
                revision: row.try_get(2)?,
                handover: None,
            })
        };
        rows.iter().map(wake).collect()
    }

    pub async fn claim(&self, me: Uuid, lanes: &[i32], default_timeout: Duration) -> Result<Vec<Claim>> {
        let rows =
            self.rows("select * from claim($1, $2, $3)", &[&me, &lanes, &int(default_timeout.as_secs())]).await?;
        let claim = |row: &tokio_postgres::Row| {
            let lease: Record = row.try_get("lease")?;
            Ok(Claim {
                subscription: self.read_subscription(&row.try_get("s")?)?,
                lane: Wake::read(&row.try_get("lane")?)?,
                position: Position { seen: lease.get("seen_stamp")?, first_due: lease.get("first_due_at")? },
                next_start_at: lease.get("next_start_at")?,
                health: read_health(&lease)?,
                health_epoch: lease.get("health_epoch")?,
            })
        };
        rows.iter().map(claim).collect()
    }

    /// Answers each look, by its subscription and `bulk`, leaving out the `known` deliveries.
    pub async fn peek(&self, looks: &[Look], known: &[Uuid]) -> Result<HashMap<(i32, bool), Front>> {
        let mut fronts = HashMap::with_capacity(looks.len());
        for row in self.rows("select * from peek($1, $2)", &[&looks, &known]).await? {
            let lane = Wake::read(&row.try_get("lane")?)?;
            let line = (lane.subscription, row.try_get("in_bulk")?);
            let front = fronts.entry(line).or_insert(Front { lane, tickets: Vec::new() });
            if let Some(waiting) = row.try_get::<_, Option<Record>>("waiting")? {
                front.tickets.push(Ticket { quiet_until: row.try_get("quiet_until")?, ..read_ticket(&waiting)? });
            }
        }
        Ok(fronts)
    }

    /// Dead-letters up to `most` deliveries that expired by `now`, `in_flight` aside. Returns them, and their lanes.
    pub async fn expire(
        &self,
        me: Uuid,
        now: Timestamp,
        in_flight: &[Uuid],
        most: usize,
    ) -> Result<(Vec<Expired>, Vec<Wake>)> {
        let row = self.row("select * from expire($1, $2, $3, $4)", &[&me, &now, &in_flight, &int(most)]).await?;
        let buried: Vec<Record> = row.try_get("buried")?;
        if !buried.is_empty() {
            self.signals().outbox.notify_one();
        }
        let expired = |delivery: &Record| {
            Ok(Expired { subscription: delivery.get("subscription")?, event_type: delivery.get("event_type")? })
        };
        let woken = Wake::read_all(&row.try_get::<_, Vec<Record>>("woken")?)?;
        Ok((buried.iter().map(expired).collect::<Result<_>>()?, woken))
    }

    /// Makes up to `most` of the lane's retries due now. Returns how many.
    pub async fn hasten(&self, me: Uuid, lane: i32, later_than: Timestamp, most: usize) -> Result<usize> {
        self.count_and_wake("select * from hasten($1, $2, $3, $4)", &[&me, &lane, &later_than, &int(most)]).await
    }
}

fn read_ticket(row: &Record) -> Result<Ticket> {
    let count = |name| row.get::<i32>(name).map(i32::unsigned_abs);
    Ok(Ticket {
        delivery: row.get("delivery")?,
        bulk: row.get("bulk")?,
        due_at: row.get("due_at")?,
        expires_at: row.get("expires_at")?,
        attempts: count("attempts")?,
        budget: count("budget")?,
        failures: count("failures")?,
        size: count("size")? as usize,
        keys: Keys {
            ordering: row.get("ordering_key")?,
            throttle: row.get("throttle_key")?,
            bypasses_throttle: row.get("bypasses_throttle")?,
        },
        quiet_until: None,
    })
}
