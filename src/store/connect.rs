//! A Postgres URL as libpq reads it. tokio-postgres knows neither `sslrootcert` nor the `verify-` modes.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use deadpool_postgres::{Hook, HookError, Manager, Pool, QueueMode};
use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::{Config, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::roots;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// A statement keeps its locks until its reply is written, so the server must give up on a replica that has stopped
/// reading. And a message leaves SQS on the strength of a commit, which must therefore be on disk.
const SESSION_SETTINGS: &str = "
    set tcp_user_timeout = '10s';
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

#[derive(Clone, Debug)]
pub struct DatabaseUrl {
    config: Config,
    check: Check,
    /// With none, the system's roots.
    root_file: Option<PathBuf>,
}

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("must be `local`, `memory` or a URL that starts with postgres://".into());
        }
        // A password may hold a `?`.
        let after_password = url.find('@').unwrap_or(0);
        let (base, query) = url.split_at(url[after_password..].find('?').map_or(url.len(), |at| after_password + at));
        let (mut mode, mut root_file, mut others) = (None, None, Vec::new());
        for pair in query.trim_start_matches('?').split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => root_file = Some(percent_decode_str(value).decode_utf8_lossy()),
                // These ask for what it does anyway.
                Some(("gssencmode", "disable" | "prefer")) => {}
                Some(("client_encoding", value)) if value.replace('-', "").eq_ignore_ascii_case("utf8") => {}
                _ => others.push(pair),
            }
        }
        let system_roots = root_file.as_deref() == Some("system");
        let (ssl_mode, check) = match mode.unwrap_or(if system_roots { "verify-full" } else { "prefer" }) {
            "disable" => (SslMode::Disable, Check::Nothing),
            "allow" | "prefer" => (SslMode::Prefer, if root_file.is_some() { Check::Issuer } else { Check::Nothing }),
            "require" if root_file.is_none() => (SslMode::Require, Check::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Check::Issuer),
            "verify-full" => (SslMode::Require, Check::IssuerAndName),
            _ => return Err("sslmode must be disable, allow, prefer, require, verify-ca or verify-full".into()),
        };
        let rest = format!("{base}?{}", others.join("&"));
        let mut config = Config::from_str(&rest).map_err(|error| format!("{:#}", anyhow::Error::new(error)))?;
        config.ssl_mode(ssl_mode);
        Ok(Self { config, check, root_file: root_file.filter(|_| !system_roots).map(|path| path.as_ref().into()) })
    }
}

impl DatabaseUrl {
    pub(super) fn socket(folder: &Path, user: &str) -> Self {
        let mut config = Config::new();
        config.host_path(folder).user(user).dbname("postgres").ssl_mode(SslMode::Disable);
        Self { config, check: Check::Nothing, root_file: None }
    }

    pub(super) fn tls(&self) -> anyhow::Result<MakeRustlsConnect> {
        let roots = match (self.check, &self.root_file) {
            (Check::Nothing, _) => RootCertStore::empty(),
            (_, Some(file)) => roots::with_file(RootCertStore::empty(), file).context("DATABASE_URL: sslrootcert")?,
            (_, None) => roots::of_system(),
        };
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Arc::new(Verifier { check: self.check, roots, algorithms });
        let config = roots::client_builder()?.dangerous().with_custom_certificate_verifier(verifier);
        Ok(MakeRustlsConnect::new(config.with_no_client_auth()))
    }

    pub(super) fn pool(&self, tls: &MakeRustlsConnect, size: usize) -> anyhow::Result<Pool> {
        let mut config = self.config.clone();
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.keepalives_idle(config.get_keepalives_idle().min(KEEPALIVE));
        config.application_name(config.get_application_name().unwrap_or("fanhook").to_owned());
        // The connection used last has its plans cached, and the others can stay unopened.
        let builder = Pool::builder(Manager::new(config, tls.clone())).queue_mode(QueueMode::Lifo);
        let prepare = Hook::async_fn(|client, _| {
            Box::pin(async move { client.batch_execute(SESSION_SETTINGS).await.map_err(HookError::Backend) })
        });
        Ok(builder.post_create(prepare).max_size(size).build()?)
    }
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.check != Check::Nothing {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
            if self.check == Check::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_tls_options_as_libpq_does() {
        let table = [
            ("", SslMode::Prefer, Check::Nothing),
            ("?sslmode=require", SslMode::Require, Check::Nothing),
            ("?gssencmode=disable&client_encoding=UTF8", SslMode::Prefer, Check::Nothing),
            ("?sslmode=require&sslrootcert=/a%20b.pem", SslMode::Require, Check::Issuer),
            ("?connect_timeout=3&sslmode=verify-full", SslMode::Require, Check::IssuerAndName),
            ("?sslrootcert=system", SslMode::Require, Check::IssuerAndName),
        ];
        for (query, mode, check) in table {
            let url: DatabaseUrl = format!("postgres://me:p?w@localhost/db{query}").parse().unwrap();
            assert_eq!((url.config.get_ssl_mode(), url.check), (mode, check), "{query}");
            assert_eq!(url.config.get_password(), Some(&b"p?w"[..]));
        }
    }
}
