//! One HTTP attempt.

mod body;
mod guard;
mod headers;

use std::cell::Cell;
use std::error::Error;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use jiff::Timestamp;
use reqwest::dns::Resolve;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, Proxy, Response, Url};
use tokio::time::{Instant, timeout_at};
use tower::util::MapRequestLayer;

use super::lane::{Job, Sent};
use crate::delivery::outcome::{RECORDED_REPLY_BYTES, Reply, parse_retry_after};
use crate::roots;
use crate::subscription::Egress;
use body::Bodies;
use guard::{Guard, SystemResolver};
use headers::HeaderNames;

/// Reading a reply to its end lets the connection be used again. Past this, a new connection is cheaper.
const DRAINED_REPLY_BYTES: usize = 64 << 10;
const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(15);

tokio::task_local! {
    /// Whether the request in this task has opened a connection, rather than reused one.
    static DIALLED: Cell<bool>;
}

pub struct SenderSettings {
    pub egress: Egress,
    pub header_prefix: String,
    pub proxy: Option<Url>,
    pub ca_file: Option<PathBuf>,
}

pub struct Sender {
    guarded: Channel,
    /// For hooks with `allow_private`. It has its own pool, so nobody else can reuse a connection that it opened.
    private: Channel,
    names: HeaderNames,
    bodies: Bodies,
}

struct Channel {
    client: Client,
    guard: Guard,
    is_proxied: bool,
}

impl Sender {
    pub fn new(settings: &SenderSettings) -> anyhow::Result<Self> {
        let resolver: Arc<dyn Resolve> = Arc::new(SystemResolver::new()?);
        let roots = match &settings.ca_file {
            Some(file) => roots::with_file(roots::of_system(), file).context("DELIVERY_CA_FILE")?,
            None => roots::of_system(),
        };
        let tls = roots::client_builder()?.with_root_certificates(roots).with_no_client_auth();
        let channel = |egress| Channel::new(Guard::new(egress, resolver.clone()), tls.clone(), settings.proxy.clone());
        Ok(Self {
            guarded: channel(settings.egress.clone())?,
            private: channel(Egress::private())?,
            names: HeaderNames::new(&settings.header_prefix).context("WEBHOOK_HEADER_PREFIX")?,
            bodies: Bodies::default(),
        })
    }

    pub(super) async fn send(&self, job: &Job, start_by: Instant) -> Sent {
        let Some(target) = &job.subscription.target else { return Sent::Abandoned };
        let body = match self.bodies.make(job, start_by).await {
            Some(Ok(body)) if Instant::now() < start_by => body,
            Some(Err(error)) => return Sent::Unrenderable(error),
            _ => return Sent::Abandoned,
        };
        let (started_at, began) = (Timestamp::now(), Instant::now());
        let headers = self.names.headers(job, target, &body, started_at);
        let channel = if job.subscription.may_be_private() { &self.private } else { &self.guarded };
        let reply = channel.post(&target.url, headers, body, began + job.timeout).await;
        Sent::Attempted { started_at, duration: began.elapsed(), reply }
    }
}

impl Channel {
    fn new(guard: Guard, tls: rustls::ClientConfig, proxy: Option<Url>) -> anyhow::Result<Self> {
        let note_dialling = MapRequestLayer::new(|request| {
            _ = DIALLED.try_with(|dialled| dialled.set(true));
            request
        });
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_idle_timeout(IDLE_CONNECTION_LIFE)
            .connector_layer(note_dialling)
            .no_proxy();
        let is_proxied = proxy.is_some();
        let builder = match proxy {
            Some(url) => {
                builder.proxy(Proxy::all(url).map_err(reqwest::Error::without_url).context("DELIVERY_PROXY_URL")?)
            }
            None => builder.dns_resolver(guard.clone()),
        };
        Ok(Self { client: builder.build()?, guard, is_proxied })
    }

    async fn post(&self, url: &Url, headers: HeaderMap, body: Bytes, deadline: Instant) -> Reply {
        match timeout_at(deadline, self.request(url, headers, body)).await {
            Ok(Ok(response)) => read_reply(response, deadline).await,
            Ok(Err(error)) => Reply::Failed(error),
            Err(_) => Reply::TimedOut,
        }
    }

    async fn request(&self, url: &Url, headers: HeaderMap, body: Bytes) -> Result<Response, String> {
        // A resolver never sees an address literal, nor, behind a proxy, the target at all.
        self.guard.check(url, self.is_proxied).await.map_err(|error| describe(&*error))?;
        let send = || self.client.post(url.clone()).headers(headers.clone()).body(body.clone()).send();
        let tries = async {
            match send().await {
                // The receiver closed an idle connection just as it was reused, which is nobody's failure.
                Err(error) if !DIALLED.with(Cell::get) && is_closed_connection(&error) => send().await,
                result => result,
            }
        };
        DIALLED.scope(Cell::new(false), tries).await.map_err(|error| describe(&error.without_url()))
    }
}

/// The status decides the outcome, so a body that is slow, huge or cut short is only recorded in part.
async fn read_reply(mut response: Response, deadline: Instant) -> Reply {
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|header| header.to_str().ok());
    let retry_after = retry_after.and_then(|header| parse_retry_after(header, Timestamp::now()));
    let (mut body, mut read) = (Vec::new(), 0);
    while read < DRAINED_REPLY_BYTES {
        let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await else { break };
        body.extend_from_slice(&chunk[..chunk.len().min(RECORDED_REPLY_BYTES - body.len())]);
        read += chunk.len();
    }
    Reply::Answered { status: response.status().as_u16(), body, retry_after }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

fn is_closed_connection(error: &reqwest::Error) -> bool {
    causes(error).any(|cause| {
        let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        matches!(kind, Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof))
            || cause.downcast_ref::<hyper::Error>().is_some_and(|it| it.is_incomplete_message() || it.is_canceled())
    })
}

/// The root cause says the most, and holds no more of the URL than its host.
fn describe(error: &(dyn Error + 'static)) -> String {
    causes(error).last().map(|root| root.to_string().chars().take(300).collect()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use parking_lot::Mutex;
    use reqwest::dns::{Addrs, Name, Resolving};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Gives one answer after another, as a name under an attacker's control would.
    struct Rebinding(Mutex<Vec<IpAddr>>);

    impl Resolve for Rebinding {
        fn resolve(&self, _: Name) -> Resolving {
            let address = SocketAddr::new(self.0.lock().remove(0), 0);
            Box::pin(async move { Ok(Box::new(std::iter::once(address)) as Addrs) })
        }
    }

    #[tokio::test]
    async fn a_name_that_changes_its_answer_is_judged_on_the_address_that_is_dialled() {
        let allowed = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = allowed.local_addr().unwrap().port();
        let forbidden = std::net::TcpListener::bind(("127.0.0.2", port)).unwrap();
        forbidden.set_nonblocking(true).unwrap();

        let egress = Egress { allowed: vec!["127.0.0.1/32".parse().unwrap()], allow_private: false };
        let resolver = Rebinding(Mutex::new(vec![[127, 0, 0, 1].into(), [127, 0, 0, 2].into()]));
        let tls = roots::client_builder().unwrap().with_root_certificates(rustls::RootCertStore::empty());
        let channel = Channel::new(Guard::new(egress, Arc::new(resolver)), tls.with_no_client_auth(), None).unwrap();
        let url = format!("https://rebinding.test:{port}/").parse().unwrap();
        let post = || channel.post(&url, HeaderMap::new(), Bytes::new(), Instant::now() + Duration::from_secs(30));

        let answer_badly = async {
            let (mut connection, _) = allowed.accept().await.unwrap();
            connection.read_u8().await.unwrap();
            connection.write_all(b"not TLS").await.unwrap();
        };
        let (first, ()) = tokio::join!(post(), answer_badly);
        assert!(!first.error().unwrap().contains("not public"), "{first:?}");

        let second = post().await;
        assert!(second.error().unwrap().contains("not public"), "{second:?}");
        assert_eq!(forbidden.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
