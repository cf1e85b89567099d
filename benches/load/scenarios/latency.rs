//! How long a healthy owner's events take, alone and beside another owner's trouble.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::trial::deliver;
use crate::client::{Caller, count};
use crate::daemon::Daemon;
use crate::meter::Meter;
use crate::probe::Probe;
use crate::receiver::Manner;
use crate::report::Row;
use crate::traffic::{Intake, Traffic};
use crate::workload::Workload;
use crate::{Bench, wait};

/// 1,200 samples, so a p99 rests on the slowest 12. It also outlasts a hanging request's time-out.
const SAMPLING_SECONDS: u64 = 12;

pub async fn alone(bench: &Bench, name: &str) -> Result<()> {
    let Watch { daemon, probe, alone } = Watch::start(bench, name, &[]).await?;
    let latency = probe.finish().await?.latency(&[alone])?;
    let row = Row::new("100 events a second, from POST /events to the receiver", latency.to_string());
    bench.report.add(row.peak(daemon.peak_mib()?).at_most(latency.p99_ms, 8.0, " ms"));
    Ok(())
}

pub async fn beside_backlog(bench: &Bench, name: &str) -> Result<()> {
    let scenario = "A healthy owner beside 1,000,000 deliveries for a hanging endpoint";
    beside_hung(bench, name, scenario, 1, bench.scaled(1_000_000)).await
}

pub async fn beside_hanging(bench: &Bench, name: &str) -> Result<()> {
    // More for each than it may have in flight.
    beside_hung(bench, name, "A healthy owner beside 1,000 hanging endpoints", 1_000, 40_000).await
}

async fn beside_hung(bench: &Bench, name: &str, scenario: &str, endpoints: u64, events: u64) -> Result<()> {
    let watch = Watch::start(bench, name, &[]).await?;
    let api = watch.daemon.address;
    let mut hung = Traffic::subscribe(api, Workload::owners(endpoints), Manner::Hanging, None).await?;
    hung.publish(api, Intake::BULK_POSTS, events).await?;
    bench.postgres.age().await?;
    let idle = async || Ok(endpoints.saturating_sub(hung.receiver.hanging_requests() as u64));
    wait::until_none("endpoints had no request to hang", idle).await?;

    let beside = sample(bench).await?;
    let (tried, hanging) = (hung.receiver.ledger()?.deliveries, hung.receiver.hanging_requests());
    let waiting = watch.daemon.stored(Caller::Admin, &["pending", "retrying"]).await?;
    ensure!(waiting >= events, "only {waiting} of {events} deliveries are still waiting");
    println!("  {waiting} deliveries waiting, {tried} tried, {hanging} requests hanging");
    watch.report(bench, scenario, &[beside]).await
}

pub async fn beside_replay(bench: &Bench, name: &str) -> Result<()> {
    // The breaker would hold the deliveries that are meant to die.
    let watch = Watch::start(bench, name, &[("BREAKER_FAILURES", "0".into())]).await?;
    let mut traffic = Traffic::subscribe(watch.daemon.address, Workload::owners(1), Manner::Prompt, None).await?;
    let mut replays = Vec::new();
    // One replay may be over before a p99 has its samples.
    let mut sampled = Duration::ZERO;
    while sampled < bench.scaled_seconds(SAMPLING_SECONDS - 2) {
        let span = kill_and_replay(&watch.daemon, &mut traffic, bench.scaled(100_000)).await?;
        println!("  a replay took {:.1?}", span.end - span.start);
        sampled += span.end - span.start;
        replays.push(span);
    }
    watch.report(bench, "A healthy owner beside a bulk replay of 100,000", &replays).await
}

async fn kill_and_replay(daemon: &Daemon, traffic: &mut Traffic, events: u64) -> Result<Range<Instant>> {
    let (owner, first) = (traffic.workload.owner(0), traffic.published);
    traffic.receiver.behave(Manner::Refusing(1));
    deliver(daemon, traffic, Intake::BULK_POSTS, events).await?;
    let alive = async || Ok(events.abs_diff(daemon.stored(Caller::Owner(&owner), &["dead_letter"]).await?));
    wait::until_none("deliveries were not dead", alive).await?;
    traffic.receiver.behave(Manner::Prompt);
    traffic.receiver.ledger()?.forget_from(first);

    let started = Instant::now();
    let reply = daemon.client().await?.post(&owner, "dead-letters/replay", "{}".into()).await?;
    let replayed = count(&serde_json::from_slice(&reply)?, "/count")?;
    ensure!(replayed == events, "{replayed} of {events} dead letters were replayed");
    traffic.arrived().await?;
    Ok(started..Instant::now())
}

/// A daemon with the healthy owner at work, who has first been timed alone.
struct Watch {
    daemon: Daemon,
    probe: Probe,
    alone: Range<Instant>,
}

impl Watch {
    async fn start(bench: &Bench, name: &str, settings: &[(&str, String)]) -> Result<Self> {
        let daemon = Daemon::start(bench, name, settings).await?;
        let probe = Probe::start(daemon.address).await?;
        Ok(Self { daemon, probe, alone: sample(bench).await? })
    }

    async fn report(self, bench: &Bench, scenario: &str, spans: &[Range<Instant>]) -> Result<()> {
        let samples = self.probe.finish().await?;
        let (alone, beside) = (samples.latency(&[self.alone])?.p99_ms, samples.latency(spans)?);
        let ratio = beside.p99_ms / alone;
        let row = Row::new(scenario, format!("{ratio:.1}× {alone:.1} ms: {beside}"));
        bench.report.add(row.peak(self.daemon.peak_mib()?).at_most(ratio, 2.0, "× its p99 alone"));
        Ok(())
    }
}

async fn sample(bench: &Bench) -> Result<Range<Instant>> {
    // Metered only for the profile that it prints.
    let meter = Meter::start(&bench.postgres, &[]).await?;
    let started = Instant::now();
    tokio::time::sleep(bench.scaled_seconds(SAMPLING_SECONDS)).await;
    let span = started..Instant::now();
    meter.stop(&[]).await?;
    Ok(span)
}
