//! A throw-away Postgres from the installed binaries, as durable as one in production.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::{process, wait};

/// All that differs from a stock server; the first two are stock, and here to be printed.
const SETTINGS: [&str; 4] = ["fsync=on", "synchronous_commit=on", "shared_buffers=2GB", "max_wal_size=8GB"];
const PROFILING: [&str; 3] = [
    "shared_preload_libraries=pg_stat_statements",
    "pg_stat_statements.track=all",
    "pg_stat_statements.track_planning=on",
];
const BINARIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/postgres");
/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    /// Connected to another database than the measured one, which it can therefore drop.
    pub admin: Client,
    pub profiling: bool,
    server: Server,
}

impl Postgres {
    pub async fn start(parent: &Path, profiling: bool) -> Result<Self> {
        let settings = SETTINGS.iter().chain(PROFILING.iter().filter(|_| profiling));
        let mut server = Server::start(parent, settings)?;
        let admin = wait::until_some("Postgres to start", async || {
            if server.postmaster.try_wait()?.is_some() {
                bail!("Postgres stopped: {}", std::fs::read_to_string(server.dir.path().join("log"))?);
            }
            Ok(server.connect("postgres").await.ok())
        })
        .await?;
        if profiling {
            admin.batch_execute("CREATE EXTENSION pg_stat_statements").await?;
        }
        Ok(Self { admin, profiling, server })
    }

    pub async fn describe(&self) -> Result<String> {
        let version: String = self.admin.query_one("SHOW server_version", &[]).await?.get(0);
        let profiling = if self.profiling { ", and pg_stat_statements" } else { "" };
        Ok(format!("Postgres {version} over loopback TCP, stock but for {}{profiling}.", SETTINGS.join(", ")))
    }

    /// The measured database.
    pub fn url(&self) -> String {
        self.server.url("bench")
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.server.binaries.join(name)
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.server.connect("bench").await?.batch_execute(sql).await?)
    }

    /// Starts afresh, so that no scenario pays for vacuuming or flushing what another wrote.
    pub async fn empty(&self) -> Result<()> {
        for sql in ["DROP DATABASE IF EXISTS bench WITH (FORCE)", "CREATE DATABASE bench", "CHECKPOINT"] {
            self.admin.batch_execute(sql).await?;
        }
        Ok(())
    }

    /// Does what autovacuum and the checkpointer would have done, had the rows come over days and not seconds.
    pub async fn age(&self) -> Result<()> {
        self.execute("VACUUM ANALYZE").await?;
        self.execute("CHECKPOINT").await
    }

    /// Of every backend and background process since the start.
    pub fn cpu(&self) -> Result<Duration> {
        process::family_cpu(self.server.postmaster.id())
    }
}

struct Server {
    postmaster: Child,
    port: u16,
    binaries: PathBuf,
    dir: TempDir,
}

impl Server {
    fn start<'a>(parent: &Path, settings: impl Iterator<Item = &'a &'a str>) -> Result<Self> {
        let binaries = std::fs::canonicalize(BINARIES).context("finding Postgres; run `scripts/setup postgres`")?;
        let dir = TempDir::with_prefix_in("fanhook-bench-", parent)?;
        let as_root = geteuid().is_root();
        if as_root {
            std::os::unix::fs::chown(&dir, Some(NOBODY), Some(NOBODY))?;
        }
        let command = |program: &str| {
            let mut command = Command::new(binaries.join(program));
            command.current_dir(&dir).args(["-D", "data"]);
            if as_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let init =
            command("initdb").args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8"]).output()?;
        ensure!(init.status.success(), "initdb failed: {}", String::from_utf8_lossy(&init.stderr));

        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let postmaster = command("postgres")
            .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""])
            .args(settings.flat_map(|setting| ["-c", setting]))
            .stderr(File::create(dir.path().join("log"))?)
            .spawn()?;
        Ok(Self { postmaster, port, binaries, dir })
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    async fn connect(&self, database: &str) -> Result<Client> {
        let (client, connection) = tokio_postgres::connect(&self.url(database), NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // An immediate shutdown: the files are about to be deleted.
        if matches!(self.postmaster.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.postmaster), Signal::QUIT);
            let _ = self.postmaster.wait();
        }
    }
}
