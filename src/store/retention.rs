//! Deleting what is past the retention period, a chunk at a time.

use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Result, Store};
use crate::delivery::id;

const CHUNK: i32 = 500;

impl Store {
    /// Calls `progress` after each chunk.
    pub async fn purge(&self, retention: Duration, progress: impl Fn()) -> Result<()> {
        let cutoff: Timestamp =
            self.value("select now() - make_interval(secs => $1)", &[&retention.as_secs_f64()]).await?;
        // A delivery ends after its event was received, so only ids from before the cutoff need a look.
        let before = id::first_at(cutoff);
        let mut place = Some(Uuid::nil());
        while let Some(after) = place {
            place = self.value("select purge_deliveries($1, $2, $3, $4)", &[&after, &before, &cutoff, &CHUNK]).await?;
            progress();
        }
        place = Some(Uuid::nil());
        while let Some(after) = place {
            place = self.value("select purge_events($1, $2, $3)", &[&after, &before, &CHUNK]).await?;
            progress();
        }

        let rejected = "
            delete from rejected where id in (select id from rejected where id < $1 limit $2::integer for update skip locked)
            returning true";
        while !self.call(rejected, &[&before, &CHUNK], false).await?.is_empty() {
            progress();
        }
        let throttles = "
            delete from throttles
            where ctid = any (array(select ctid from throttles where quiet_until < now() limit $1::integer for update skip locked))
            returning true";
        while !self.call(throttles, &[&CHUNK], false).await?.is_empty() {
            progress();
        }
        Ok(())
    }
}
