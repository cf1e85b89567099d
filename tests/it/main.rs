//! Black-box tests: the real binary, a real Postgres and LocalStack. One module per behaviour.
//!
//! Run them with `make test`, or one with `scripts/with-services cargo test --test it NAME`.

mod api;
mod cli;
mod controls;
mod daemon;
mod data;
mod delivery;
mod hooks;
mod intake;
mod recipes;
mod resilience;
mod security;
mod support;
