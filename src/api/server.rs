//! Accepting connections, with limits that keep slow or idle clients from holding the server.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::Api;
use super::error::ApiError;
use crate::outage::Outage;

const MAX_CONNECTIONS: usize = 4096;
/// For a request's head to arrive, and so also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Closing on a client that is still sending would reset the connection, and it would never see its refusal.
const LINGER: Duration = Duration::from_secs(2);

/// After `stop` it takes no new connection, and ends once the requests under way have been answered.
pub async fn serve(api: Api, listener: TcpListener, stop: CancellationToken) {
    let (router, places) = (api.into_router(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let (connections, mut outage) = (TaskTracker::new(), Outage::of("accepting connections"));
    let next = async || (places.clone().acquire_owned().await, listener.accept().await);
    while let Some((place, accepted)) = stop.run_until_cancelled(next()).await {
        match accepted {
            Ok((stream, _)) => {
                outage.succeeded();
                connections.spawn(converse(stream, router.clone(), stop.child_token()).map(|()| drop(place)));
            }
            Err(error) => sleep(outage.failed(&error)).await,
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn converse(mut stream: TcpStream, router: Router, stop: CancellationToken) {
    tune(&stream);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let service = hyper::service::service_fn(move |request| answer(router.clone(), request));
    let mut connection = http.serve_connection(TokioIo::new(&mut stream), service);
    match stop.run_until_cancelled(&mut connection).await {
        Some(Ok(())) => {
            drop(connection);
            stop.run_until_cancelled(timeout(LINGER, io::copy(&mut stream, &mut io::sink()))).await;
        }
        Some(Err(_)) => {}
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            _ = connection.await;
        }
    }
}

async fn answer(router: Router, request: Request<Incoming>) -> Result<Response, Infallible> {
    let has_body = !request.body().is_end_stream();
    // Every webhook carries this header, so no subscription can be aimed at this API.
    let mut response = if request.headers().contains_key("webhook-id") {
        ApiError::forbidden("this API does not receive webhooks").into_response()
    } else {
        router.oneshot(request).await?
    };
    // hyper closes a connection whose body was left unread, without saying so, and the client would reuse it.
    if has_body && !response.status().is_success() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

fn tune(stream: &TcpStream) {
    _ = stream.set_nodelay(true);
    // Drops a client that stops reading its reply.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(stream).set_tcp_user_timeout(Some(3 * HEAD_TIMEOUT));
}
