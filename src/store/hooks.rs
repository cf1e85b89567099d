//! Keeping the stored hooks in step with the replicas' hooks files.

use std::time::Duration;

use uuid::Uuid;

use super::{Result, Store};
use crate::subscription::{DisabledReason, OPERATOR, Subscription};

/// A replica that has not renewed its listing for this long no longer speaks for its hooks.
const LISTING_LIFE: Duration = Duration::from_secs(30);
/// How long an unlisted hook keeps its waiting deliveries, in case the file that dropped it is rolled back.
const GRACE: Duration = Duration::from_secs(3600);

impl Store {
    /// Says which hooks this replica's file lists.
    pub async fn list_hooks(&self, replica: Uuid, hooks: &[Subscription]) -> Result<()> {
        let ids: Vec<_> = hooks.iter().filter_map(Subscription::hook_id).collect();
        let sql = "
            with forgotten as (delete from hook_listings where replica <> $1 and seen_at < now() - interval '1 day')
            insert into hook_listings values ($1, $2, now())
            on conflict (replica) do update set hook_ids = excluded.hook_ids, seen_at = excluded.seen_at";
        self.rows(sql, &[&replica, &ids]).await.map(drop)
    }

    /// Lets the next replica with a file retire this one's hooks at once.
    pub async fn lapse_listing(&self, replica: Uuid) -> Result<()> {
        let sql = "update hook_listings set seen_at = now() - make_interval(secs => $2) where replica = $1";
        self.rows(sql, &[&replica, &LISTING_LIFE.as_secs_f64()]).await.map(drop)
    }

    /// Creates the hooks that are missing or unlisted. With `overwrite`, also makes the others as they are here.
    pub async fn save_hooks(&self, hooks: &[Subscription], overwrite: bool) -> Result<()> {
        loop {
            let (stored, mut saved_all) = (self.hooks().await?, true);
            for hook in hooks {
                saved_all &= match stored.iter().find(|stored| stored.hook_id() == hook.hook_id()) {
                    None => {
                        let new = Subscription { id: Uuid::now_v7(), ..hook.clone() };
                        self.create_subscription(&new, u32::MAX).await?.is_some()
                    }
                    Some(stored) if overwrite || stored.disabled_reason == Some(DisabledReason::Unlisted) => {
                        let edited = hook.clone().replacing(stored);
                        edited == *stored || self.update_subscription(&edited).await?
                    }
                    Some(_) => true,
                };
            }
            if saved_all {
                return Ok(());
            }
        }
    }

    /// Turns off the hooks that no replica lists, and deletes them after the grace. A replica with no file cannot tell
    /// a removed hook from one whose replica is restarting, so it waits out the grace first.
    pub async fn retire_hooks(&self, has_file: bool, now: jiff::Timestamp) -> Result<()> {
        let hooks = self.hooks().await?;
        if hooks.is_empty() {
            return Ok(());
        }
        let sql = "select array(select unnest(hook_ids) from hook_listings where seen_at > now() - make_interval(secs => $1))";
        let listed: Vec<String> =
            self.value(sql, &[&if has_file { LISTING_LIFE } else { GRACE }.as_secs_f64()]).await?;
        for hook in hooks.into_iter().filter(|hook| !listed.iter().any(|id| Some(id.as_str()) == hook.hook_id())) {
            let unlisted = Some(DisabledReason::Unlisted);
            if hook.disabled_reason != unlisted {
                self.update_subscription(&Subscription { active: false, disabled_reason: unlisted, ..hook }).await?;
            } else if crate::event::time::between(hook.updated_at, now) > GRACE {
                self.delete_subscription(&hook).await?;
            }
        }
        Ok(())
    }

    async fn hooks(&self) -> Result<Vec<Subscription>> {
        let mut found = self.subscriptions_of(&[OPERATOR.to_owned()]).await?;
        Ok(found.remove(OPERATOR).unwrap_or_default().subscriptions)
    }
}
