//! The program under test, run as its users run it: default settings, and its log in a file.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::client::{Caller, Client, TOKEN, count};
use crate::{Bench, process, wait};

pub const LOGS: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench");

pub struct Daemon {
    pub address: SocketAddr,
    process: Running,
}

impl Daemon {
    /// `name` is that of its log file.
    pub async fn start(bench: &Bench, name: &str, settings: &[(&str, String)]) -> Result<Self> {
        std::fs::create_dir_all(LOGS)?;
        let log = Path::new(LOGS).join(format!("{name}.log"));
        let child = Command::new(&bench.options.binary)
            .arg("serve")
            .env_clear()
            .envs([("DATABASE_URL", &*bench.postgres.url()), ("PORT", "0"), ("ADMIN_TOKEN", TOKEN)])
            .envs([("ALLOWED_TARGETS", "127.0.0.1/32"), ("AWS_EC2_METADATA_DISABLED", "true")])
            .envs([("AWS_REGION", "us-east-1"), ("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test")])
            .envs(settings.iter().cloned())
            .stderr(File::create(&log)?)
            .spawn()
            .with_context(|| format!("starting {}", bench.options.binary.display()))?;
        let mut process = Running(child);
        let address = wait::until_some("the daemon to listen", async || {
            if let Some(status) = process.0.try_wait()? {
                bail!("the daemon stopped ({status}): {}", std::fs::read_to_string(&log)?);
            }
            Ok(listening_address(File::open(&log)?))
        })
        .await?;
        Ok(Self { address, process })
    }

    /// A clean stop, which frees its lanes for the next daemon.
    pub async fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process.0), Signal::TERM)?;
        wait::until_some("the daemon to stop", async || Ok(self.process.0.try_wait()?)).await?;
        Ok(())
    }

    pub async fn client(&self) -> Result<Client> {
        Client::connect(self.address).await
    }

    /// Waits until no delivery is waiting, which is when every attempt has been recorded.
    pub async fn settled(&self) -> Result<()> {
        let mut client = self.client().await?;
        let waiting = async || count(&client.get(Caller::Admin, "status").await?, "/waiting");
        wait::until_none("deliveries were still waiting", waiting).await
    }

    /// How many deliveries the database holds in these statuses.
    pub async fn stored(&self, caller: Caller<'_>, statuses: &[&str]) -> Result<u64> {
        let stats = self.client().await?.get(caller, "stats").await?;
        statuses.iter().map(|status| count(&stats, &format!("/deliveries/{status}"))).sum()
    }

    pub fn cpu(&self) -> Result<Duration> {
        process::cpu(self.process.0.id())
    }

    pub fn peak_mib(&self) -> Result<f64> {
        process::peak_rss_mib(self.process.0.id())
    }
}

fn listening_address(log: File) -> Option<SocketAddr> {
    let lines = BufReader::new(log).lines().map_while(Result::ok);
    let mut entries = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
    entries.find(|entry| entry["message"] == "listening")?["address"].as_str()?.parse().ok()
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
