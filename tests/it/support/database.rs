//! A database of its own for each test.

use std::sync::Arc;

use tokio_postgres::{Client, NoTls};
use url::Url;

use super::{Proxy, service_variable, unique};

/// Dropped with its last clone.
#[derive(Clone)]
pub struct Database(Arc<Name>);

struct Name(String);

impl Database {
    pub async fn create() -> Self {
        let name = unique("test");
        on_server(&format!("CREATE DATABASE {name}")).await.expect("the test server creates a database");
        Self(Arc::new(Name(name)))
    }

    pub fn url(&self) -> Url {
        let mut url = server_url();
        url.set_path(&self.0.0);
        url
    }

    /// A path to this database that can be cut, and the URL that takes it.
    pub async fn behind_proxy(&self) -> (Proxy, Url) {
        Proxy::in_front_of(self.url()).await
    }

    /// For what cannot be seen or arranged from outside. Prefer the API.
    pub async fn connect(&self) -> Client {
        connect(&self.url()).await.expect("the test database accepts connections")
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let statement = format!("DROP DATABASE {} WITH (FORCE)", self.0);
        // The test's own runtime cannot be blocked on. A database left behind goes with the server.
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.block_on(on_server(&statement)).ok();
        });
    }
}

fn server_url() -> Url {
    service_variable("TEST_DATABASE_URL").parse().expect("TEST_DATABASE_URL is a URL")
}

async fn on_server(statement: &str) -> Result<(), tokio_postgres::Error> {
    connect(&server_url()).await?.batch_execute(statement).await
}

async fn connect(url: &Url) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url.as_str(), NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
