//! Logs, on standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

named! {
    pub enum LogFormat {
        Text = "text",
        Json = "json",
    }
}

pub fn level(text: &str) -> Result<LevelFilter, &'static str> {
    let name = text.trim().to_ascii_lowercase().replace("warning", "warn");
    name.parse().map_err(|_| "must be error, warn, info, debug or trace")
}

pub fn start(level: LevelFilter, format: Option<LogFormat>) {
    let is_terminal = std::io::stderr().is_terminal();
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format.unwrap_or(if is_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => lines.with_ansi(is_terminal).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only our own lines: the libraries' would show URLs and credentials.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    tracing_subscriber::registry().with(ours).with(lines).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(panic = panic.to_string(), "panicked")));
}
