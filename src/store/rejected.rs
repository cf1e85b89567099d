//! Reading the messages that made no event.

use jiff::Timestamp;
use tokio_postgres::Row;
use uuid::Uuid;

use super::query::Query;
use super::{Page, Result, Store, StoreError, Walk, variant};
use crate::delivery::id;
use crate::event::{Message, Reason, Rejection};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub reason: Option<Reason>,
    pub ids: Option<Vec<Uuid>>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

pub struct StoredRejection {
    pub id: Uuid,
    pub rejection: Rejection,
    pub message: Message,
}

impl Store {
    /// From the one after `after`.
    pub async fn rejected(
        &self,
        filter: &Filter,
        walk: Walk,
        after: Option<Uuid>,
        most: usize,
    ) -> Result<Page<StoredRejection>> {
        let mut query = matching(filter);
        let tail = walk.page(&mut query, after, most);
        let Page { items: ids, has_more } =
            Page::of_ids(&query.run(self, "select id, length(message) from rejected", &tail).await?, most)?;
        let sql = "select r.* from unnest($1::uuid[]) with ordinality i (id, place) join rejected r using (id) order by place";
        Ok(Page { items: self.call(sql, &[&ids], false).await?.iter().map(read).collect::<Result<_>>()?, has_more })
    }

    pub async fn count_rejected(&self, filter: &Filter) -> Result<u64> {
        matching(filter).count(self, "rejected").await
    }

    pub async fn forget_rejected(&self, ids: &[Uuid]) -> Result<()> {
        self.call("delete from rejected where id = any ($1)", &[&ids], false).await.map(drop)
    }
}

fn matching(filter: &Filter) -> Query<'_> {
    let mut query = Query::new();
    query
        .filter("reason = ?", filter.reason.map(Reason::as_str))
        .filter("id = any (?)", filter.ids.as_ref())
        .filter("id >= ?", filter.since.map(id::first_at))
        .filter("id < ?", filter.until.map(id::first_at));
    query
}

fn read(row: &Row) -> Result<StoredRejection> {
    Ok(StoredRejection {
        id: row.try_get("id")?,
        rejection: Rejection::new(variant(row.try_get("reason")?)?, row.try_get::<_, String>("detail")?),
        message: serde_json::from_slice(row.try_get("message")?)
            .map_err(|error| StoreError::Refused(error.to_string()))?,
    })
}
