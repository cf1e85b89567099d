//! Turning the lanes' notices into `webhook.subscription.*` events.

use super::Intake;
use crate::store::Result;

const CHUNK: usize = 100;

impl Intake {
    /// Returns whether there may be more.
    pub async fn forward_notices(&self) -> Result<bool> {
        let (ids, events): (Vec<_>, Vec<_>) = self.store.notices(CHUNK).await?.into_iter().unzip();
        if !ids.is_empty() {
            self.submit(events).await?;
            self.store.forget_notices(&ids).await?;
        }
        Ok(ids.len() == CHUNK)
    }
}
