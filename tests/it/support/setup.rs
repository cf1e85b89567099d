//! How a daemon is started: its settings, in an otherwise empty environment.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use super::{Api, Daemon, Database, Queue, Receiver, service_variable};

/// The binary, with no environment but `PATH` and the way to LocalStack.
pub fn fanhook() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fanhook"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::null());
    for name in ["PATH", "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        command.env(name, service_variable(name));
    }
    command
}

/// Start it twice for two replicas on one database; clone it to vary one of them.
#[derive(Clone, Default)]
pub struct Setup {
    variables: BTreeMap<String, String>,
    arguments: Vec<String>,
    database: Option<Database>,
}

impl Setup {
    /// A fresh database, loopback receivers allowed, and four attempts in under half a second.
    pub async fn new() -> Self {
        let database = Database::create().await;
        Self { database: Some(database.clone()), ..Self::bare() }
            .set("DATABASE_URL", database.url())
            .set("ALLOWED_TARGETS", "127.0.0.1/32")
            .set("DELIVERY_MAX_ATTEMPTS", 4)
            .set("DELIVERY_BACKOFF_BASE_MS", 40)
    }

    /// No setting but a free port.
    pub fn bare() -> Self {
        Self::default().set("PORT", 0)
    }

    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn unset(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    /// An argument after `serve`.
    pub fn arg(mut self, argument: impl ToString) -> Self {
        self.arguments.push(argument.to_string());
        self
    }

    pub fn queue(self, queue: &Queue) -> Self {
        self.set("WEBHOOK_EVENTS_QUEUE_URL", &queue.url).set("CONSUMER_WAIT_SECONDS", 1)
    }

    pub fn dlq(self, queue: &Queue) -> Self {
        self.set("WEBHOOK_DLQ_URL", &queue.url)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn database(&self) -> &Database {
        self.database.as_ref().expect("a setup made by Setup::new")
    }

    /// The binary with these settings, for `doctor`, `explain` and `migrate`.
    pub fn command(&self) -> Command {
        let mut command = fanhook();
        command.envs(&self.variables);
        command
    }

    /// Starts `fanhook serve` and waits until it listens.
    pub async fn start(&self) -> Daemon {
        let mut daemon = self.spawn();
        daemon.wait_until_listening().await;
        daemon
    }

    /// How most stories open: a running daemon, the API as the owner `alice`, and a receiver that answers 200.
    pub async fn stage(&self) -> (Daemon, Api, Receiver) {
        let daemon = self.start().await;
        let alice = daemon.owner("alice");
        (daemon, alice, Receiver::start().await)
    }

    /// Expects the start to fail, and returns what the daemon said.
    pub async fn refusal(&self) -> String {
        let mut daemon = self.spawn();
        let status = daemon.exit().await;
        assert!(status.code().is_some_and(|code| code != 0), "the start ended with {status}");
        assert!(!daemon.log().contains("panicked"));
        daemon.log()
    }

    /// Starts `fanhook serve` and waits for nothing.
    pub fn spawn(&self) -> Daemon {
        let mut command = self.command();
        command.arg("serve").args(&self.arguments);
        Daemon::spawn(command, self.clone())
    }

    pub(super) fn runs_private_postgres(&self) -> bool {
        matches!(self.get("DATABASE_URL"), None | Some("" | "local" | "memory"))
    }
}
