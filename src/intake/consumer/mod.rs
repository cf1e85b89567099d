//! Polling an SQS queue, with as many polls open as its backlog calls for.

mod queue;
mod scale;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Intake;
use crate::event::Message;
use crate::metrics::Worker;
use crate::outage::Outage;
use queue::Queue;
use scale::{Haul, Scale};

/// Well under the minute for which SQS keeps messages at the least.
const RECORD_POLL_EVERY: Duration = Duration::from_secs(10);
/// For the polls that a backlog added, so that they end soon after it does, and for those that test a sick queue.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// Keeps a wait of zero from becoming a busy loop.
const SHORT_POLL_PAUSE: Duration = Duration::from_millis(100);

pub struct Consumer {
    queue: Queue,
    intake: Arc<Intake>,
    wait: Duration,
    reachable: AtomicBool,
}

impl Consumer {
    pub fn new(sqs: aws_sdk_sqs::Client, url: &str, wait: Duration, intake: Arc<Intake>) -> Self {
        Self { queue: Queue::new(sqs, url, wait), intake, wait, reachable: AtomicBool::new(false) }
    }

    pub fn queue_name(&self) -> &str {
        self.queue.name()
    }

    pub fn is_reachable(&self) -> bool {
        self.reachable.load(Ordering::Relaxed)
    }

    /// After `stop` it lets open polls finish, since an abandoned one would still take messages and hide them.
    pub async fn run(self: &Arc<Self>, worker: &Worker, stop: &CancellationToken) {
        let (mut polls, mut scale, mut outage) = (JoinSet::new(), Scale::default(), Outage::of("polling SQS"));
        let mut gaps = GapWatch { retention: None, next_record: Instant::now() };
        loop {
            worker.beat();
            if polls.is_empty() && !stop.is_cancelled() && !self.is_reachable() {
                gaps.retention = stop.run_until_cancelled(self.queue.retention()).await.and_then(Result::ok);
                self.reachable.store(gaps.retention.is_some() && !outage.is_ongoing(), Ordering::Relaxed);
            }
            while polls.len() < scale.polls() && !stop.is_cancelled() {
                let is_usual = polls.len() < 2 && self.is_reachable();
                let wait = if is_usual { self.wait } else { self.wait.min(SHORT_WAIT) };
                polls.spawn(self.clone().poll(scale.batch(), wait, worker.clone(), stop.clone()));
            }
            let haul = match polls.join_next().await {
                Some(Ok(haul)) => haul,
                Some(Err(panic)) => std::panic::resume_unwind(Box::new(panic)),
                None => return,
            };
            self.reachable.store(haul.is_ok(), Ordering::Relaxed);
            match haul {
                Ok(haul) => {
                    outage.succeeded();
                    scale.observe(haul);
                    gaps.polled(self).await;
                }
                Err(error) => {
                    scale = Scale::default();
                    if polls.is_empty() {
                        let pause = outage.failed(&error.context(format!("queue {}", self.queue_name())));
                        stop.run_until_cancelled(sleep(pause)).await;
                    }
                }
            }
        }
    }

    async fn poll(
        self: Arc<Self>,
        most: usize,
        wait: Duration,
        worker: Worker,
        stop: CancellationToken,
    ) -> anyhow::Result<Haul> {
        let began = Instant::now();
        let (messages, handles) = self.queue.receive(most, wait).await?;
        let largest = messages.iter().map(|it| it.body.len()).max();
        let haul = Haul { asked: most, got: messages.len(), largest, waited_on_store: false };
        if messages.is_empty() {
            sleep(if wait.is_zero() { SHORT_POLL_PAUSE } else { Duration::ZERO }).await;
            return Ok(haul);
        }
        let received = Instant::now();
        let is_stored = self.store(&messages, &worker, &stop).await;
        let storing = received.elapsed();
        drop(messages);
        if is_stored {
            self.queue.delete(&handles).await;
        } else {
            self.queue.release(&handles).await;
        }
        Ok(Haul { waited_on_store: storing > began.elapsed() / 2, ..haul })
    }

    /// Holds on to the messages for as long as the database is away: polling on would use up their receive counts, and
    /// a redrive policy would then move healthy messages aside. Returns false if it is told to stop first.
    async fn store(&self, messages: &[Message], worker: &Worker, stop: &CancellationToken) -> bool {
        let mut outage = Outage::of("storing messages");
        while let Err(error) = self.intake.accept_messages(messages).await {
            worker.beat();
            if stop.run_until_cancelled(sleep(outage.failed(&error))).await.is_none() {
                return false;
            }
        }
        true
    }
}

/// Notices when nobody has polled the queue for longer than it keeps messages.
struct GapWatch {
    retention: Option<Duration>,
    next_record: Instant,
}

impl GapWatch {
    async fn polled(&mut self, consumer: &Consumer) {
        if Instant::now() < self.next_record {
            return;
        }
        self.next_record = Instant::now() + RECORD_POLL_EVERY;
        let retention = self.retention.unwrap_or(queue::DEFAULT_RETENTION);
        // If this fails, the gap is found by the next one.
        if let Ok(Some((from, until))) = consumer.intake.store.record_poll(consumer.queue.url(), retention).await {
            consumer.intake.metrics.intake_gaps.inc();
            tracing::error!(
                queue = consumer.queue_name(),
                %from,
                %until,
                retention_seconds = retention.as_secs(),
                "intake gap: nobody polled the queue for longer than it keeps messages, so some may be lost"
            );
        }
    }
}
