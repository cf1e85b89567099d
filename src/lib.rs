//! fanhook turns the events you publish to SNS into signed webhooks for your customers.
//!
//! The product is the `fanhook` binary, its settings and its HTTP API. This library only runs it.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod named;

mod api;
mod aws;
mod cli;
mod daemon;
mod delivery;
mod dispatch;
mod dlq;
mod event;
mod intake;
mod metrics;
mod outage;
mod roots;
mod store;
mod subscription;

pub use cli::run;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8092);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
