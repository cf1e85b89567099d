//! Erasing an owner or an event for good. Each step can be repeated, so an interrupted erasure is simply run again.

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::composite::Record;
use super::{Result, Store, Wake};

const EVENTS_AT_ONCE: i64 = 500;
const DELIVERIES_AT_ONCE: i32 = 2000;

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Erased {
    pub subscriptions: i64,
    pub events: i64,
    pub deliveries: i64,
    pub attempts: i64,
    pub rejected: i64,
}

impl Store {
    pub async fn erase_owner(&self, owner: &str) -> Result<Erased> {
        while let Some((subscription, _)) = self.subscriptions(Some(owner), 0, 1).await?.pop() {
            self.delete_subscription(&subscription).await?;
        }
        // Waits for the batches of intake that were routed before the subscriptions went.
        self.rows("select pg_advisory_xact_lock(8092, 1)", &[]).await?;

        let mut erased = Erased::default();
        loop {
            let sql = "select id from events where owner_id = $1 order by id limit $2";
            let rows = self.call(sql, &[&owner, &EVENTS_AT_ONCE], false).await?;
            if rows.is_empty() {
                break;
            }
            let events = rows.iter().map(|row| Ok(row.try_get(0)?)).collect::<Result<Vec<Uuid>>>()?;
            self.erase_events(&events, &mut erased).await?;
        }
        let row = self.row("select subscriptions::bigint, rejected::bigint from erase_owner($1)", &[&owner]).await?;
        Ok(Erased { subscriptions: row.try_get(0)?, rejected: row.try_get(1)?, ..erased })
    }

    /// Every event of the owner that its producer gave this id.
    pub async fn erase_event(&self, owner: &str, event_id: &str) -> Result<Erased> {
        let mut erased = Erased::default();
        self.erase_events(&self.events_named(Some(owner), event_id).await?, &mut erased).await?;
        Ok(erased)
    }

    async fn erase_events(&self, events: &[Uuid], erased: &mut Erased) -> Result<()> {
        loop {
            let row = self.row("select * from erase_events($1, $2)", &[&events, &DELIVERIES_AT_ONCE]).await?;
            self.signals().wake_lanes(Wake::read_all(&row.try_get::<_, Vec<Record>>("woken")?)?);
            let count = |name| row.try_get::<_, i32>(name).map(i64::from);
            erased.events += count("events")?;
            erased.deliveries += count("deliveries")?;
            erased.attempts += count("attempts")?;
            if count("deliveries")? == 0 || count("events")? > 0 {
                return Ok(());
            }
        }
    }
}
