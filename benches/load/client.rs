//! One connection to the daemon's API: bare hyper, since the load shares its cores with what it measures.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::server::read_body;

pub const TOKEN: &str = "a-token-for-the-benchmark-and-nothing-else";

#[derive(Clone, Copy)]
pub enum Caller<'a> {
    Owner(&'a str),
    Admin,
}

pub struct Client(SendRequest<String>);

impl Client {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await.context("connecting to the daemon")?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn get(&mut self, caller: Caller<'_>, route: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call(Method::GET, caller, route, String::new()).await?)?)
    }

    pub async fn post(&mut self, owner: &str, route: &str, body: String) -> Result<Bytes> {
        self.call(Method::POST, Caller::Owner(owner), route, body).await
    }

    async fn call(&mut self, method: Method, caller: Caller<'_>, route: &str, body: String) -> Result<Bytes> {
        let request = Request::builder()
            .method(method)
            .header("host", "127.0.0.1")
            .header("authorization", format!("Bearer {TOKEN}"))
            .header("content-type", "application/json");
        let request = match caller {
            Caller::Owner(owner) => request.uri(format!("/api/v1/webhooks/{route}")).header("x-user-id", owner),
            Caller::Admin => request.uri(format!("/api/v1/admin/{route}")),
        };
        self.0.ready().await?;
        let reply = self.0.send_request(request.body(body)?).await.with_context(|| format!("calling {route}"))?;
        let status = reply.status();
        let body = read_body(reply.into_body()).await?;
        ensure!(status.is_success(), "{route} answered {status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }
}

/// The whole number at a JSON pointer into a reply.
pub fn count(reply: &Value, pointer: &str) -> Result<u64> {
    reply.pointer(pointer).and_then(Value::as_u64).with_context(|| format!("no count at {pointer} in {reply}"))
}
