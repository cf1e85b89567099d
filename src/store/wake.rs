//! Hints to this process's workers that a commit gave them something to do. A lost hint only costs a poll's wait.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::composite::Record;
use super::lanes::Ticket;
use super::{Result, Store};
use crate::event::Event;

/// Batches of intake are bounded in bytes, so this bounds what waits here.
const PENDING_BATCHES: usize = 8;

/// A lane's row, as a commit left it.
#[derive(Clone, Debug)]
pub struct Wake {
    pub subscription: i32,
    pub stamp: Timestamp,
    pub revision: i64,
    pub handover: Option<Handover>,
}

/// Every row that the commit queued on the lane, so that a holder who is up to date need not read them back.
#[derive(Clone, Debug)]
pub struct Handover {
    pub previous_stamp: Timestamp,
    pub work: Vec<(Ticket, Arc<Event>)>,
}

#[derive(Default)]
pub struct Signals {
    lanes: Mutex<Option<mpsc::Sender<Vec<Wake>>>>,
    pub outbox: Notify,
    pub notices: Notify,
}

impl Signals {
    /// There is one listener at a time.
    pub fn listen_to_lanes(&self) -> mpsc::Receiver<Vec<Wake>> {
        let (sender, receiver) = mpsc::channel(PENDING_BATCHES);
        *self.lanes.lock() = Some(sender);
        receiver
    }

    pub(super) fn wake_lanes(&self, wakes: Vec<Wake>) {
        if let Some(listener) = self.lanes.lock().as_ref().filter(|_| !wakes.is_empty()) {
            _ = listener.try_send(wakes);
        }
    }
}

impl Wake {
    pub(super) fn read(lane: &Record) -> Result<Self> {
        let subscription = lane.get("subscription")?;
        Ok(Self { subscription, stamp: lane.get("stamp")?, revision: lane.get("revision")?, handover: None })
    }

    pub(super) fn read_all(lanes: &[Record]) -> Result<Vec<Self>> {
        lanes.iter().map(Self::read).collect()
    }
}

impl Store {
    /// Runs a function that returns a `count` and the lanes that it has `woken`.
    pub(super) async fn count_and_wake(&self, sql: &str, params: &super::Params<'_>) -> Result<usize> {
        let row = self.row(sql, params).await?;
        self.signals().wake_lanes(Wake::read_all(&row.try_get::<_, Vec<Record>>("woken")?)?);
        Ok(row.try_get::<_, i32>("count")?.unsigned_abs() as usize)
    }
}
