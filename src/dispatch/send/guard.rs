//! The egress guard, applied to the very addresses that are dialled, so that a name cannot pass a check and then
//! change its answer.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::ResolverConfig;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::subscription::{Egress, Refusal};

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Guard {
    egress: Arc<Egress>,
    resolver: Arc<dyn Resolve>,
}

#[derive(Debug, thiserror::Error)]
#[error("the target was refused: {0}")]
struct Refused(Refusal);

impl Guard {
    pub fn new(egress: Egress, resolver: Arc<dyn Resolve>) -> Self {
        Self { egress: Arc::new(egress), resolver }
    }

    /// A proxy may pick any of a name's addresses, so with `resolve` all of them must pass.
    pub async fn check(&self, url: &Url, resolve: bool) -> Result<(), Failure> {
        self.egress.check_url(url).map_err(Refused)?;
        if let Some(name) = url.domain().filter(|_| resolve) {
            for address in self.resolver.resolve(name.parse()?).await? {
                self.egress.check_address(name, address.ip()).map_err(Refused)?;
            }
        }
        Ok(())
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let (egress, host) = (self.egress.clone(), name.as_str().to_owned());
        let answer = self.resolver.resolve(name);
        Box::pin(async move {
            let (mut allowed, mut refusal) = (Vec::new(), None);
            for address in answer.await? {
                match egress.check_address(&host, address.ip()) {
                    Ok(()) => allowed.push(address),
                    Err(reason) => refusal = Some(reason),
                }
            }
            match refusal {
                Some(reason) if allowed.is_empty() => Err(Refused(reason).into()),
                _ => Ok(Box::new(allowed.into_iter()) as Addrs),
            }
        })
    }
}

/// Asynchronous and caching. The C library's resolver would tie up a thread for each name that hangs.
pub struct SystemResolver(TokioResolver);

impl SystemResolver {
    pub fn new() -> anyhow::Result<Self> {
        // A host with no name server can still reach addresses, and the names in its hosts file.
        let offline = |_| TokioResolver::builder_with_config(ResolverConfig::default(), TokioRuntimeProvider::new());
        Ok(Self(TokioResolver::builder_tokio().unwrap_or_else(offline).build()?))
    }
}

impl Resolve for SystemResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.0.clone();
        Box::pin(async move {
            let found = resolver.lookup_ip(name.as_str()).await.map_err(|error| match error.is_no_records_found() {
                true => format!("DNS has no address for {}", name.as_str()),
                false => format!("DNS lookup failed: {error}"),
            })?;
            Ok(Box::new(found.iter().map(|ip| SocketAddr::new(ip, 0)).collect::<Vec<_>>().into_iter()) as Addrs)
        })
    }
}
