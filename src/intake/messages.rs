//! From queue messages to committed outcomes, on first receipt or when rejected ones are tried again.

use jiff::Timestamp;

use super::plan::Plan;
use super::{Intake, Outcome};
use crate::event::{self, Message, Reason, Rejection, time};
use crate::store::admit::Rejected;
use crate::store::{Result, StoreError, Walk, rejected};

const RETRY_PAGE: usize = 100;

impl Intake {
    /// Commits an outcome for every message, in order, and counts them.
    pub(super) async fn accept_messages(&self, messages: &[Message]) -> Result<()> {
        let outcomes = self.store_messages(messages).await?;
        let now = Timestamp::now();
        for (message, outcome) in messages.iter().zip(outcomes) {
            self.metrics.messages(outcome.as_str()).inc();
            self.metrics.intake_lag.observe(time::between(message.taken_at, now).as_secs_f64());
        }
        Ok(())
    }

    /// Reads rejected messages again under the current settings, oldest first. Returns how many were
    /// recovered, and how many are still rejected.
    pub async fn retry_rejected(&self, filter: &rejected::Filter) -> Result<(u64, u64)> {
        let (mut taken, mut left, mut after) = (0, 0, None);
        loop {
            let page = self.store.rejected(filter, Walk::OldestFirst, after, RETRY_PAGE).await?;
            let (ids, messages): (Vec<_>, Vec<_>) = page.items.into_iter().map(|it| (it.id, it.message)).unzip();
            let outcomes = self.store_messages(&messages).await?;
            let recovered = ids.iter().zip(outcomes).filter(|(_, outcome)| *outcome != Outcome::Rejected);
            let recovered: Vec<_> = recovered.map(|(&id, _)| id).collect();
            self.store.forget_rejected(&recovered).await?;
            taken += recovered.len() as u64;
            left += (ids.len() - recovered.len()) as u64;
            after = ids.last().copied();
            if !page.has_more {
                return Ok((taken, left));
            }
        }
    }

    /// A message that Postgres itself refuses is rejected, rather than left to block its neighbours for ever.
    async fn store_messages(&self, messages: &[Message]) -> Result<Vec<Outcome>> {
        match self.store_together(messages).await {
            Err(StoreError::Refused(_)) => {}
            result => return result,
        }
        let mut outcomes = Vec::new();
        for message in messages {
            match self.store_together(std::slice::from_ref(message)).await {
                Err(StoreError::Refused(error)) => {
                    self.reject(vec![(message, Rejection::new(Reason::InvalidField, error))]).await?;
                    outcomes.push(Outcome::Rejected);
                }
                result => outcomes.extend(result?),
            }
        }
        Ok(outcomes)
    }

    async fn store_together(&self, messages: &[Message]) -> Result<Vec<Outcome>> {
        let (mut events, mut origins, mut rejections) = (Vec::new(), Vec::new(), vec![None; messages.len()]);
        for (index, message) in messages.iter().enumerate() {
            match event::read(message, &self.settings.fields) {
                Ok(read) => {
                    origins.extend(read.iter().map(|event| (index, event.owner.is_some())));
                    events.extend(read);
                }
                Err(rejection) => rejections[index] = Some(rejection),
            }
        }
        // An S3 notification holds several events, and counts as the best that became of them.
        let mut outcomes = vec![Outcome::Rejected; messages.len()];
        for ((index, has_owner), receipt) in origins.into_iter().zip(self.submit(events).await?) {
            outcomes[index] = outcomes[index].min(receipt.outcome);
            if !has_owner && receipt.outcome == Outcome::Unmatched {
                rejections[index] = Some(Rejection::no_owner());
            }
        }
        for (outcome, _) in outcomes.iter_mut().zip(&rejections).filter(|(_, rejection)| rejection.is_some()) {
            *outcome = Outcome::Rejected;
        }
        self.reject(messages.iter().zip(rejections).filter_map(|(message, it)| Some((message, it?))).collect()).await?;
        Ok(outcomes)
    }

    async fn reject(&self, rejections: Vec<(&Message, Rejection)>) -> Result<()> {
        if rejections.is_empty() {
            return Ok(());
        }
        let rejected = rejections.into_iter().map(|(message, rejection)| {
            let (queue, message_id) = (message.queue.as_str(), message.sqs_id.as_str());
            tracing::warn!(
                queue,
                message_id,
                reason = rejection.reason.as_str(),
                detail = rejection.detail,
                "rejected"
            );
            Rejected { owner: event::owner_of(message, &self.settings.fields), message: message.clone(), rejection }
        });
        self.commit(Plan { rejected: rejected.collect(), ..Plan::default() }).await.map(drop)
    }
}
