//! Reads the DLQ without consuming it.
//!
//! SQS cannot be browsed. A scan receives each message, which hides it, holds it so that the next can come, and at the
//! end makes them all visible again. If the process dies, the holds run out by themselves.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, Message,
    MessageSystemAttributeName, QueueAttributeName,
};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::record::{self, Record};
use crate::aws;

/// Short, since a killed scan hides its messages this long. It doubles whenever a scan outlasts it.
const FIRST_HOLD: Duration = Duration::from_secs(15);
const LONGEST_HOLD: Duration = Duration::from_secs(3600);
/// How long to wait for messages that somebody else holds: enough for those of a killed scan.
const PATIENCE: Duration = FIRST_HOLD.saturating_add(Duration::from_secs(2));
/// So a step yields at most 100 letters.
const CALLS_AT_ONCE: usize = 10;
const BATCH_TRIES: u32 = 4;

/// One of our messages.
pub struct Letter {
    pub record: Record,
    pub body: String,
    message_id: String,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Depth {
    pub total: usize,
    hidden: usize,
}

pub enum Step {
    /// Each message comes once in a scan.
    Letters(Vec<Letter>),
    /// This many are held by another reader, and may yet come.
    Waiting(usize),
    /// About `unseen` messages would not be shown.
    Done { unseen: usize },
}

#[derive(Clone, Copy)]
enum Fate {
    Release,
    Delete,
}

pub struct Queue {
    sqs: aws_sdk_sqs::Client,
    url: String,
}

impl Queue {
    pub async fn open(sqs: aws_sdk_sqs::Client, url: String) -> Result<Self> {
        let name = aws::name_of(&url);
        let attributes = aws::queue_attributes(&sqs, &url).await.with_context(|| format!("cannot read {name}"))?;
        ensure!(
            attributes.get(&QueueAttributeName::RedrivePolicy).is_none_or(String::is_empty),
            "{name} has a redrive policy, so reading its messages would move them away. Remove the policy"
        );
        Ok(Self { sqs, url })
    }

    pub fn is_fifo(&self) -> bool {
        aws::is_fifo(&self.url)
    }

    pub async fn depth(&self) -> Result<Depth> {
        let attributes = aws::queue_attributes(&self.sqs, &self.url).await?;
        let count = |name| attributes.get(&name).and_then(|count| count.parse().ok()).unwrap_or(0);
        let hidden = count(QueueAttributeName::ApproximateNumberOfMessagesNotVisible);
        Ok(Depth { total: count(QueueAttributeName::ApproximateNumberOfMessages) + hidden, hidden })
    }

    pub async fn scan(&self) -> Result<Scan<'_>> {
        let expected = self.depth().await?.total;
        Ok(Scan {
            queue: self,
            expected,
            found: 0,
            foreign: 0,
            began: Timestamp::now(),
            hold: FIRST_HOLD,
            hold_set: Instant::now(),
            calls: 1,
            seen: HashSet::new(),
            held: HashMap::new(),
            made_room: false,
            caught_up: false,
        })
    }

    async fn receive(&self, hold: Duration, wait_seconds: i32) -> Result<Vec<Message>> {
        let call = self.sqs.receive_message().queue_url(&self.url).max_number_of_messages(aws::BATCH_ENTRIES as i32);
        let call = call.message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        match call.visibility_timeout(hold.as_secs() as i32).wait_time_seconds(wait_seconds).send().await {
            Ok(reply) => Ok(reply.messages.unwrap_or_default()),
            // A queue hides only so many at once. The scan ends, and counts the rest as unseen.
            Err(error) if error.as_service_error().is_some_and(|error| error.is_over_limit()) => Ok(Vec::new()),
            Err(error) => Err(aws::failure(error).context("cannot receive from the DLQ")),
        }
    }

    /// Tries every batch, whatever becomes of the others.
    async fn settle(&self, handles: &[String], fate: Fate) -> Result<()> {
        let calls = stream::iter(handles.chunks(aws::BATCH_ENTRIES)).map(|batch| self.settle_batch(batch, fate));
        calls.buffer_unordered(CALLS_AT_ONCE).fold(Ok(()), async |all, one| all.and(one)).await
    }

    async fn settle_batch(&self, handles: &[String], fate: Fate) -> Result<()> {
        let mut left = Vec::from_iter(handles.iter().enumerate().map(|(id, handle)| (id.to_string(), handle)));
        let mut tries = 0;
        loop {
            let mut failed = self.call(&left, fate).await?;
            // A release is our fault only when the hold has run out, and then the message is visible already.
            failed.retain(|failure| !(failure.sender_fault && matches!(fate, Fate::Release)));
            let Some(failure) = failed.first() else { return Ok(()) };
            tries += 1;
            if tries == BATCH_TRIES {
                bail!("{}: {}", failure.code, failure.message().unwrap_or("no message"));
            }
            left.retain(|(id, _)| failed.iter().any(|failure| failure.id == *id));
            tokio::time::sleep(Duration::from_millis(200) * tries).await;
        }
    }

    async fn call(&self, entries: &[(String, &String)], fate: Fate) -> Result<Vec<BatchResultErrorEntry>> {
        match fate {
            Fate::Release => {
                let mut call = self.sqs.change_message_visibility_batch().queue_url(&self.url);
                for (id, handle) in entries {
                    let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id).receipt_handle(*handle);
                    call = call.entries(entry.visibility_timeout(0).build()?);
                }
                Ok(call.send().await.map_err(aws::failure)?.failed)
            }
            Fate::Delete => {
                let mut call = self.sqs.delete_message_batch().queue_url(&self.url);
                for (id, handle) in entries {
                    call =
                        call.entries(DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(*handle).build()?);
                }
                Ok(call.send().await.map_err(aws::failure)?.failed)
            }
        }
    }
}

/// One pass over the queue. However it ends, call [`Scan::release`].
pub struct Scan<'a> {
    queue: &'a Queue,
    /// The queue's depth when the scan began.
    pub expected: usize,
    /// How many of those have come. Later arrivals are yielded too, but a scan does not wait for them.
    pub found: usize,
    /// Messages that are not ours.
    pub foreign: usize,
    began: Timestamp,
    hold: Duration,
    hold_set: Instant,
    calls: usize,
    seen: HashSet<String>,
    /// The latest receipt handle, by message id.
    held: HashMap<String, String>,
    /// Whether anything was deleted since the last release.
    made_room: bool,
    /// Only repeats and later arrivals come any more, and those may never end.
    caught_up: bool,
}

impl Scan<'_> {
    pub async fn step(&mut self) -> Result<Step> {
        if self.caught_up {
            return Ok(Step::Done { unseen: 0 });
        }
        let found = self.found;
        let mut letters = Vec::new();
        // A short poll is quick but may miss messages, so only a long one can say that none is left.
        if self.receive(0, &mut letters).await? == 0 && self.receive(1, &mut letters).await? == 0 {
            return self.when_none_comes().await;
        }
        self.caught_up = self.found == found && self.found >= self.expected;
        Ok(Step::Letters(letters))
    }

    pub async fn delete(&mut self, letters: &[Letter]) -> Result<()> {
        let handles = Vec::from_iter(letters.iter().filter_map(|letter| self.held.get(&letter.message_id).cloned()));
        self.queue.settle(&handles, Fate::Delete).await.context("cannot delete from the DLQ")?;
        for letter in letters {
            self.held.remove(&letter.message_id);
            self.made_room = true;
        }
        Ok(())
    }

    pub async fn release(&mut self) -> Result<()> {
        self.made_room = false;
        let handles = Vec::from_iter(self.held.drain().map(|(_, handle)| handle));
        let released = self.queue.settle(&handles, Fate::Release).await;
        released.with_context(|| format!("some messages stay hidden for up to {} s", self.hold.as_secs()))
    }

    /// How many messages came, repeats included.
    async fn receive(&mut self, wait_seconds: i32, letters: &mut Vec<Letter>) -> Result<usize> {
        let replies = join_all((0..self.calls).map(|_| self.queue.receive(self.hold, wait_seconds))).await;
        let fruitful = replies.iter().flatten().filter(|messages| !messages.is_empty()).count();
        self.calls = (fruitful * 2).clamp(1, CALLS_AT_ONCE);
        let mut outcome = Ok(0);
        for reply in replies {
            // Even beside a failed call, what the others brought must be held, to be released.
            let count = reply.map(|messages| {
                let count = messages.len();
                letters.extend(messages.into_iter().filter_map(|message| self.take(message)));
                count
            });
            outcome = outcome.and_then(|sum| Ok(sum + count?));
        }
        outcome
    }

    fn take(&mut self, message: Message) -> Option<Letter> {
        let sent = message.attributes().and_then(|all| all.get(&MessageSystemAttributeName::SentTimestamp));
        let is_arrival = sent.and_then(|sent| sent.parse().ok()) > Some(self.began.as_millisecond());
        let message_id = message.message_id?;
        let hold_ran_out = self.held.insert(message_id.clone(), message.receipt_handle?).is_some();
        if hold_ran_out && self.hold_set.elapsed() >= self.hold {
            (self.hold, self.hold_set) = (LONGEST_HOLD.min(self.hold * 2), Instant::now());
        }
        if !self.seen.insert(message_id.clone()) {
            return None;
        }
        self.found += usize::from(!is_arrival);
        let body = message.body.unwrap_or_default();
        let record = serde_json::from_str::<Record>(&body).ok().filter(|record| record.version == record::VERSION);
        self.foreign += usize::from(record.is_none());
        Some(Letter { record: record?, body, message_id })
    }

    async fn when_none_comes(&mut self) -> Result<Step> {
        let depth = self.queue.depth().await?;
        // SQS's counts lag, so a message is missing only if both the first and the last say so.
        let unseen = self.expected.saturating_sub(self.found).min(depth.total.saturating_sub(self.held.len()));
        let held_by_others = depth.hidden.saturating_sub(self.held.len());
        if unseen > 0 && self.queue.is_fifo() && self.made_room {
            // A held message blocks its group. Once released it comes again, with those that moved up behind it.
            self.release().await?;
            return Ok(Step::Letters(Vec::new()));
        }
        if unseen > 0 && held_by_others > 0 && Timestamp::now() < self.began + PATIENCE {
            return Ok(Step::Waiting(held_by_others));
        }
        Ok(Step::Done { unseen })
    }
}
