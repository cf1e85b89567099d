//! The loopback HTTP server under the receiver and the SQS stand-in.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

/// Thousands of lanes may connect at once, and an overflow would cost each a second.
const BACKLOG: u32 = 4096;

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, head: Parts, body: Bytes) -> impl Future<Output = (StatusCode, String)> + Send;
}

pub struct Server {
    pub url: String,
    _accepting: AbortOnDropHandle<()>,
}

impl Server {
    pub fn start(handler: Arc<impl Handler>, tls: Option<&Tls>) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind(SocketAddr::from(([127, 0, 0, 1], 0)))?;
        let listener = socket.listen(BACKLOG)?;
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        let acceptor = tls.map(|tls| tls.acceptor.clone());
        let accepting = tokio::spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.expect("accepting a connection; is `ulimit -Hn` too low?");
                let (handler, acceptor) = (handler.clone(), acceptor.clone());
                tokio::spawn(async move {
                    match acceptor {
                        Some(acceptor) => serve(acceptor.accept(stream).await?, &*handler).await,
                        None => serve(stream, &*handler).await,
                    }
                });
            }
        });
        Ok(Self { url, _accepting: AbortOnDropHandle::new(accepting) })
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, handler: &impl Handler) -> Result<()> {
    let service = hyper::service::service_fn(|request: Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let (status, text) = match read_body(body).await {
            Ok(body) => handler.handle(head, body).await,
            Err(error) => (StatusCode::BAD_REQUEST, error.to_string()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        Ok::<_, Infallible>(response)
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
}

pub async fn read_body(body: Incoming) -> Result<Bytes> {
    Ok(axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await?)
}

/// A self-signed identity for 127.0.0.1.
pub struct Tls {
    pub certificate: NamedTempFile,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub fn generate() -> Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let mut certificate = NamedTempFile::new()?;
        certificate.write_all(identity.cert.pem().as_bytes())?;
        let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())?;
        Ok(Self { certificate, acceptor: Arc::new(config).into() })
    }
}
