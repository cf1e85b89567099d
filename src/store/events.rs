//! Reading kept events.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use tokio_postgres::Row;
use utoipa::ToSchema;
use uuid::Uuid;

use super::query::Query;
use super::{Page, Result, Store, Walk, variant};
use crate::delivery::{Status, id};
use crate::event::Event;
use crate::subscription::OPERATOR;

const MAX_LISTED_TYPES: i64 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub owner: Option<String>,
    pub event_id: Option<String>,
    pub event_type: Option<String>,
    /// On when the event was received.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Text that the data holds.
    pub contains: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryBrief {
    pub id: Uuid,
    pub subscription_id: Uuid,
    pub status: Status,
}

impl Store {
    /// Leaves out any that no longer exist.
    pub async fn load_events(&self, ids: &[Uuid]) -> Result<HashMap<Uuid, Arc<Event>>> {
        let sql = "
            select id, owner_id, event_id, event_type, source, occurred_at, data, fifo_group, message
            from load_events($1)";
        self.rows(sql, &[&ids]).await?.iter().map(|row| Ok((row.try_get(0)?, Arc::new(read_event(row)?)))).collect()
    }

    /// A page of events with their stored ids, from the one after `after`.
    pub async fn events(
        &self,
        filter: &Filter,
        walk: Walk,
        after: Option<Uuid>,
        most: usize,
    ) -> Result<Page<(Uuid, Arc<Event>)>> {
        let mut query = Query::new();
        query
            .filter("owner_id = ?", filter.owner.as_ref())
            .filter_pair(
                "id_digest = ?1 and event_id = ?2",
                filter.event_id.as_ref().map(|id| (self.id_digest(id), id)),
            )
            .filter("event_type = ?", filter.event_type.as_ref())
            .filter("id >= ?", filter.since.map(id::first_at))
            .filter("id < ?", filter.until.map(id::first_at))
            .filter("position(?::bytea in data) > 0", filter.contains.as_ref().map(String::as_bytes));
        let tail = walk.page(&mut query, after, most);
        let Page { items: ids, has_more } =
            Page::of_ids(&query.run(self, "select id, size from events", &tail).await?, most)?;
        let mut events = self.load_events(&ids).await?;
        Ok(Page { items: ids.iter().filter_map(|id| events.remove_entry(id)).collect(), has_more })
    }

    /// Each event's deliveries. With an `owner`, only those to that owner's own subscriptions.
    pub async fn deliveries_of(
        &self,
        events: &[Uuid],
        owner: Option<&str>,
    ) -> Result<HashMap<Uuid, Vec<DeliveryBrief>>> {
        let sql = "
            select d.id, s.id, d.status
            from unnest($1::uuid[]) e (id),
                lateral (select * from deliveries where id between e.id and last_delivery_of(e.id) order by id offset 0) d
            join subscriptions s on s.number = d.subscription
            where $2::text is null or d.owner_id = $2
            order by d.id";
        let mut found: HashMap<_, Vec<_>> = HashMap::new();
        for row in self.call(sql, &[&events, &owner], false).await? {
            let brief = DeliveryBrief {
                id: row.try_get(0)?,
                subscription_id: row.try_get(1)?,
                status: variant(row.try_get(2)?)?,
            };
            found.entry(id::of_event(brief.id)).or_default().push(brief);
        }
        Ok(found)
    }

    /// With no `owner`, everyone's.
    pub async fn event_types(&self, owner: Option<&str>) -> Result<Vec<String>> {
        let (head, tail) =
            ("select distinct event_type from owner_event_types", format!("order by 1 limit {MAX_LISTED_TYPES}"));
        Query::new().filter("owner_id = ?", owner).values(self, head, &tail).await
    }

    /// The stored ids of the events that producers gave this id.
    pub(super) async fn events_named(&self, owner: Option<&str>, event_id: &str) -> Result<Vec<Uuid>> {
        let mut query = Query::new();
        query.filter_pair("id_digest = ?1 and event_id = ?2", Some((self.id_digest(event_id), event_id)));
        query.filter("owner_id = ?", owner).values(self, "select id from events", "").await
    }
}

fn read_event(row: &Row) -> Result<Event> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Event {
        owner: Some(row.try_get::<_, String>(1)?).filter(|owner| owner != OPERATOR),
        id: row.try_get(2)?,
        kind: row.try_get(3)?,
        source: row.try_get(4)?,
        // It matters only for spotting a repeat, which is done.
        source_stated: true,
        occurred_at: row.try_get(5)?,
        data: text(row.try_get(6)?),
        fifo_group: row.try_get(7)?,
        message: row.try_get::<_, Option<&[u8]>>(8)?.map(|bytes| text(bytes).into()),
    })
}
