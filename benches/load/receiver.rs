//! The customers' endpoints: each request is verified, entered in the ledger, and answered in a given manner.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use hyper::StatusCode;
use hyper::http::request::Parts;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use tokio_util::task::TaskTracker;

use crate::ledger::Ledger;
use crate::server::{Handler, Server, Tls};
use crate::signature;
use crate::workload::Workload;

#[derive(Clone, Copy)]
pub enum Manner {
    Prompt,
    Slow(Duration),
    /// Answers 400, which makes a dead letter at once, to every event whose number is a multiple of this.
    Refusing(u64),
    Hanging,
}

pub struct Receiver {
    endpoints: Arc<Endpoints>,
    server: Server,
}

impl Receiver {
    pub fn start(workload: Workload, manner: Manner, tls: Option<&Tls>) -> Result<Self> {
        let endpoints = Arc::new(Endpoints {
            ledger: Mutex::new(Ledger::new(workload)),
            manner: Mutex::new(manner),
            hanging: TaskTracker::new(),
            fault: OnceLock::new(),
        });
        Ok(Self { server: Server::start(endpoints.clone(), tls)?, endpoints })
    }

    pub fn url(&self, subscription: u64) -> String {
        format!("{}/{subscription}", self.server.url)
    }

    pub fn behave(&self, manner: Manner) {
        *self.endpoints.manner.lock() = manner;
    }

    pub fn hanging_requests(&self) -> usize {
        self.endpoints.hanging.len()
    }

    /// Fails once any request was badly signed, misrouted or out of order.
    pub fn ledger(&self) -> Result<MutexGuard<'_, Ledger>> {
        if let Some(fault) = self.endpoints.fault.get() {
            bail!("the receiver got a bad request: {fault:#}");
        }
        Ok(self.endpoints.ledger.lock())
    }
}

struct Endpoints {
    ledger: Mutex<Ledger>,
    manner: Mutex<Manner>,
    hanging: TaskTracker,
    fault: OnceLock<anyhow::Error>,
}

#[derive(Deserialize)]
struct Envelope {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    number: u64,
}

impl Endpoints {
    fn admit(&self, head: Parts, body: Bytes) -> Result<u64> {
        signature::verify(&head.headers, &body)?;
        let event = serde_json::from_slice::<Envelope>(&body)?.data.number;
        self.ledger.lock().record(event, head.uri.path().trim_start_matches('/').parse()?)?;
        Ok(event)
    }

    async fn answer(&self, event: u64) -> StatusCode {
        let manner = *self.manner.lock();
        match manner {
            Manner::Refusing(every) if event.is_multiple_of(every) => return StatusCode::BAD_REQUEST,
            Manner::Prompt | Manner::Refusing(_) => {}
            Manner::Slow(delay) => tokio::time::sleep(delay).await,
            Manner::Hanging => self.hanging.track_future(std::future::pending()).await,
        }
        StatusCode::OK
    }
}

impl Handler for Endpoints {
    async fn handle(&self, head: Parts, body: Bytes) -> (StatusCode, String) {
        match self.admit(head, body) {
            Ok(event) => (self.answer(event).await, "ok".into()),
            Err(fault) => (StatusCode::UNAUTHORIZED, self.fault.get_or_init(|| fault).to_string()),
        }
    }
}
