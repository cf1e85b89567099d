//! The bytes to send: the envelope, the producer's own message, or a template's output.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::delivery::envelope;
use crate::dispatch::lane::Job;
use crate::event::Event;
use crate::subscription::{Subscription, template};

/// An ordinary template takes a small part of this.
const COSTLY: Duration = Duration::from_millis(5);
/// After a costly template its owner rests this many times as long, and so gets a fifth of one core.
const REST_FACTOR: u32 = 4;

type Turn = tokio::sync::Mutex<()>;

/// Templates are rendered off the threads that send, one at a time for each owner.
#[derive(Default)]
pub struct Bodies {
    turns: Mutex<HashMap<String, Weak<Turn>>>,
}

impl Bodies {
    /// Returns nothing if the owner's turn has not come by `start_by`.
    pub async fn make(&self, job: &Job, start_by: Instant) -> Option<Result<Bytes, String>> {
        let (subscription, event) = (&job.subscription, &job.event);
        if subscription.is_raw() {
            return Some(Ok(Bytes::copy_from_slice(event.message.as_deref().unwrap_or(&event.data).as_bytes())));
        }
        if subscription.controls.template.is_none() {
            return Some(Ok(envelope::text(event, subscription.id).into()));
        }
        let turn = timeout_at(start_by, self.turn_of(&subscription.owner).lock_owned()).await.ok()?;
        let (subscription, event, began) = (subscription.clone(), event.clone(), Instant::now());
        let rendered = tokio::task::spawn_blocking(move || (render(&subscription, &event), began.elapsed())).await;
        let Ok((body, took)) = rendered else { return Some(Err("it could not be rendered".into())) };
        if took > COSTLY {
            tokio::spawn(async move {
                sleep(took * REST_FACTOR).await;
                drop(turn);
            });
        }
        Some(body)
    }

    fn turn_of(&self, owner: &str) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        turns.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = Arc::default();
            turns.insert(owner.to_owned(), Arc::downgrade(&turn));
            turn
        })
    }
}

fn render(subscription: &Subscription, event: &Event) -> Result<Bytes, String> {
    let mut tree = envelope::tree_of(event);
    envelope::address(&mut tree, subscription.id);
    let source = subscription.controls.template.as_deref().unwrap_or_default();
    template::render(source, subscription.controls.content_type(), &tree, event.data.len()).map(Bytes::from)
}
