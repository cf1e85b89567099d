//! A Postgres of a test's own that takes only TLS connections. The shared one takes only plain ones.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::certificates::Identity;
use super::until;

const NOBODY: u32 = 65534;

pub struct TlsPostgres {
    port: u16,
    process: Child,
    _folder: TempDir,
}

impl TlsPostgres {
    pub async fn start(identity: &Identity) -> Self {
        let folder = TempDir::new().expect("a folder");
        // Postgres refuses to run as root.
        let user = geteuid().is_root().then_some(NOBODY);
        chown(&folder, user, user).expect("a folder of our own");
        let program = |name: &str| {
            let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join(".tools/postgres").canonicalize();
            let mut command = Command::new(programs.expect("scripts/setup has run").join(name));
            command.env_clear().current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };
        let initdb = program("initdb").args(["--no-sync", "-U", "postgres", "-E", "UTF8", "data"]).status();
        assert!(initdb.expect("initdb runs").success());
        let only_tls = "hostssl all all 127.0.0.1/32 trust".to_owned();
        let files = [
            ("server.crt", identity.certificate.pem()),
            ("server.key", identity.key.serialize_pem()),
            ("pg_hba.conf", only_tls),
        ];
        for (name, text) in files {
            let path = folder.path().join("data").join(name);
            fs::write(&path, text).expect("room for a file");
            fs::set_permissions(&path, Permissions::from_mode(0o600)).and(chown(&path, user, user)).expect("our file");
        }
        let port = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).expect("a free port").port();
        let address = ["-h", "127.0.0.1", "-p", &port.to_string()];
        let process =
            program("postgres").args(["-D", "data", "-k", "", "--ssl=on", "--fsync=off"]).args(address).spawn();
        let mut probe = program("pg_isready");
        probe.args(address).args(["-U", "postgres"]);
        let server = Self { port, process: process.expect("Postgres starts"), _folder: folder };
        until("Postgres to start", async || probe.status().is_ok_and(|status| status.success())).await;
        server
    }

    pub fn url(&self, query: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?{query}", self.port)
    }
}

impl Drop for TlsPostgres {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.process), Signal::QUIT).ok();
        self.process.wait().ok();
    }
}
