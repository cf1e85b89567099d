//! Postgres: all SQL, the migrations, and the private server. Every call is one statement with a timeout, so no
//! transaction is ever open while this process waits on something else.

#[macro_use]
mod composite;

pub mod admit;
mod connect;
pub mod deliveries;
pub mod erase;
pub mod events;
mod hooks;
pub mod lanes;
mod migrate;
pub mod outbox;
pub mod private;
mod query;
pub mod rejected;
mod replay;
mod retention;
mod seal;
pub mod settle;
pub mod status;
pub mod subscriptions;
mod wake;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use deadpool_postgres::{Object, Pool, PoolError};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use connect::DatabaseUrl;
pub use query::{Page, Walk};
pub use seal::Keyring;
pub use wake::{Handover, Signals, Wake};

/// Statements work in bounded chunks, so one that takes this long is on a connection that has gone quiet.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// In each of the two pools: the workers' and the API's. A flood of API reads cannot hold up deliveries.
const POOL_SIZE: usize = 8;

type Params<'a> = [&'a (dyn ToSql + Sync)];
pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The same call may succeed later.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Something in this call's data is at fault.
    #[error("the database refused a value: {0}")]
    Refused(String),
}

#[derive(Clone)]
pub struct Store {
    pool: Pool,
    shared: Arc<Shared>,
}

struct Shared {
    api_pool: Pool,
    tls: MakeRustlsConnect,
    keyring: Keyring,
    repeat_secret: OnceLock<Vec<u8>>,
    signals: Signals,
}

impl Store {
    /// Connects only when it is first used.
    pub fn new(url: &DatabaseUrl, keyring: Keyring) -> anyhow::Result<Self> {
        let tls = url.tls()?;
        let (pool, api_pool) = (url.pool(&tls, POOL_SIZE)?, url.pool(&tls, POOL_SIZE)?);
        let shared = Shared { api_pool, tls, keyring, repeat_secret: OnceLock::new(), signals: Signals::default() };
        Ok(Self { pool, shared: Arc::new(shared) })
    }

    /// The same store through the API's own connections.
    pub fn for_api(&self) -> Self {
        Self { pool: self.shared.api_pool.clone(), shared: self.shared.clone() }
    }

    pub fn signals(&self) -> &Signals {
        &self.shared.signals
    }

    pub async fn ping(&self) -> Result<()> {
        self.rows("select 1", &[]).await.map(drop)
    }

    /// Runs a statement that is prepared once on each connection.
    async fn rows(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>> {
        self.call(sql, params, true).await
    }

    async fn row(&self, sql: &str, params: &Params<'_>) -> Result<Row> {
        self.rows(sql, params).await?.pop().ok_or_else(|| StoreError::Refused("a statement returned no row".into()))
    }

    async fn value<T: FromSqlOwned>(&self, sql: &str, params: &Params<'_>) -> Result<T> {
        Ok(self.row(sql, params).await?.try_get(0)?)
    }

    async fn call(&self, sql: &str, params: &Params<'_>, keep_plan: bool) -> Result<Vec<Row>> {
        let mut busy = Busy { connection: None, tls: &self.shared.tls };
        let call = async {
            let connection = busy.connection.insert(self.pool.get().await?);
            let prepared = if keep_plan { connection.prepare_cached(sql).await } else { connection.prepare(sql).await };
            Ok::<_, PoolError>(connection.query(&prepared?, params).await?)
        };
        let result = tokio::time::timeout(CALL_TIMEOUT, call).await;
        let result = result.map_err(|_| StoreError::Unavailable("it did not answer in time".into()))?;
        let result = result.map_err(StoreError::from);
        // After a failover the old primary answers, read-only, on the connections that it already had.
        if let (Some(connection), Err(StoreError::Unavailable(_))) = (busy.connection.take(), &result) {
            drop(Object::take(connection));
        }
        result
    }
}

/// A connection in mid-call. If the call times out or is abandoned, the statement is cancelled and the connection
/// never serves another.
struct Busy<'a> {
    connection: Option<Object>,
    tls: &'a MakeRustlsConnect,
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            let (token, tls) = (Object::take(connection).cancel_token(), self.tls.clone());
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async move { tokio::time::timeout(CALL_TIMEOUT, token.cancel_query(tls)).await });
            }
        }
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // A server error's own `Display` is "db error", and its detail may quote a row.
        match error.as_db_error() {
            // Data exceptions, broken constraints and exceeded limits.
            Some(db) if ["22", "23", "54"].iter().any(|class| db.code().code().starts_with(class)) => {
                Self::Refused(db.message().to_owned())
            }
            Some(db) => Self::Unavailable(db.message().to_owned()),
            None => Self::Unavailable(format!("{:#}", anyhow::Error::new(error))),
        }
    }
}

impl From<PoolError> for StoreError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<composite::Failure> for StoreError {
    fn from(error: composite::Failure) -> Self {
        Self::Refused(error.to_string())
    }
}

/// A count as Postgres's `integer`.
fn int(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// A stored name as the enum that wrote it.
fn variant<T: std::str::FromStr<Err = String>>(name: &str) -> Result<T> {
    name.parse().map_err(|problem| StoreError::Refused(format!("a stored name {problem}")))
}
