//! Each background duty, and how often it runs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken as Stop;

use super::hooks_file::Hooks;
use super::supervisor::repeat;
use crate::dispatch::Dispatcher;
use crate::dlq::relay::Relay;
use crate::intake::Intake;
use crate::intake::consumer::Consumer;
use crate::metrics::Worker;
use crate::store::Store;

/// A hint from this process makes it sooner. This is for what other replicas left, and for retries.
const OUTBOX_POLL: Duration = Duration::from_secs(1);
const HOOKS_LISTING: Duration = Duration::from_secs(5);
const PURGE: Duration = Duration::from_secs(60);

pub async fn committer(intake: Arc<Intake>, worker: Worker, stop: Stop) {
    intake.commit_all(&worker, &stop).await;
}

pub async fn consumer(consumer: Arc<Consumer>, worker: Worker, stop: Stop) {
    consumer.run(&worker, &stop).await;
}

pub async fn dispatcher(dispatcher: Arc<Dispatcher>, worker: Worker, stop: Stop) {
    dispatcher.run(&worker, &stop).await;
}

pub async fn relay((relay, store): (Arc<Relay>, Store), worker: Worker, stop: Stop) {
    repeat(&worker, &stop, OUTBOX_POLL, &store.signals().outbox, || relay.relay_some()).await;
}

pub async fn notices((intake, store): (Arc<Intake>, Store), worker: Worker, stop: Stop) {
    repeat(&worker, &stop, OUTBOX_POLL, &store.signals().notices, || intake.forward_notices()).await;
}

pub async fn hooks(hooks: Arc<Hooks>, worker: Worker, stop: Stop) {
    repeat(&worker, &stop, HOOKS_LISTING, &hooks.hint, || async { hooks.sync().await.map(|()| false) }).await;
}

pub async fn retention((store, retention): (Store, Duration), worker: Worker, stop: Stop) {
    let purge = || async { store.purge(retention, || worker.beat()).await.map(|()| false) };
    stop.run_until_cancelled(repeat(&worker, &stop, PURGE.min(retention), &Notify::new(), purge)).await;
}
