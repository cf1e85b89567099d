//! The loopback server under the receiver, the proxy and the SQS relay.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::http;
use bytes::Bytes;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Listens on a free port. Dropping it closes the port and every connection.
pub struct Listener {
    pub address: SocketAddr,
    accepted: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    /// `serve` gets each connection with its number, counted from 1.
    pub async fn start<F>(serve: impl Fn(TcpStream, usize) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let socket = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = socket.local_addr().expect("a bound address");
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = accepted.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = socket.accept().await {
                stream.set_nodelay(true).ok();
                connections.spawn(serve(stream, count.fetch_add(1, Ordering::SeqCst) + 1));
            }
        });
        Self { address, accepted, _task: AbortOnDropHandle::new(task) }
    }

    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::SeqCst)
    }
}

/// Speaks HTTP/1.1 on one connection. When `answer` gives nothing, the connection is dropped.
pub async fn serve_http<F>(stream: impl AsyncRead + AsyncWrite + Unpin, answer: impl Fn(http::Request<Bytes>) -> F)
where
    F: Future<Output = Option<http::Response<Body>>>,
{
    let answer = &answer;
    let service = service_fn(|request: http::Request<Incoming>| async move {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.map_err(io::Error::other)?;
        answer(http::Request::from_parts(head, body)).await.ok_or_else(|| io::Error::other("dropped on purpose"))
    });
    // Clients that hang up are part of what is tested.
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
}

/// A client that ignores proxy variables, follows no redirect and spends no time loading roots.
pub fn http_client() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.tls_certs_only([]).timeout(std::time::Duration::from_secs(60)).build().expect("an HTTP client")
}
