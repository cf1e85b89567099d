//! fanhook turns the events you publish to SNS into signed webhooks for your customers.
//!
//! The product is the `fanhook` binary, its settings and its HTTP API. This library only runs it.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod aws;
mod cli;

pub use cli::run;
