//! A webhook as the receiver saw it. The signatures are worked out here from their specifications,
//! with another HMAC library than the daemon's.

use std::time::Instant;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, Method};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
    /// 1 the first time that this delivery id arrives, 2 the second time.
    pub nth: usize,
    /// Which of the receiver's connections carried it, from 1.
    pub connection: usize,
    /// What the receiver chose to answer; none when it dropped the connection.
    pub answered: Option<u16>,
}

impl Request {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self.headers.get(name).unwrap_or_else(|| panic!("no {name} among {:?}", self.headers));
        value.to_str().expect("a header of visible ASCII")
    }

    pub fn delivery_id(&self) -> &str {
        self.header("webhook-id")
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body in UTF-8")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }

    pub fn data(&self) -> Value {
        self.json()["data"].take()
    }

    /// Whether both signature headers hold a signature by this secret.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        let stripe = self.header("x-otterworks-signature").split(',').any(|s| s == self.stripe_signature(secret));
        let standard = self.header("webhook-signature").split(' ').any(|s| s == self.standard_signature(secret));
        assert_eq!(stripe, standard, "only one of the two signatures verifies: {self:?}");
        stripe
    }

    /// `v1=<hex>`, over `<time>.<body>`.
    pub fn stripe_signature(&self, secret: &str) -> String {
        let time = self.header("webhook-timestamp");
        format!("v1={}", hex::encode(self.sign(secret.as_bytes(), &format!("{time}."))))
    }

    /// `v1,<base64>`, over `<id>.<time>.<body>`.
    pub fn standard_signature(&self, secret: &str) -> String {
        let decoded = secret.strip_prefix("whsec_").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let key = decoded.as_deref().unwrap_or(secret.as_bytes());
        let prefix = format!("{}.{}.", self.delivery_id(), self.header("webhook-timestamp"));
        format!("v1,{}", BASE64_STANDARD.encode(self.sign(key, &prefix)))
    }

    fn sign(&self, key: &[u8], prefix: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &[prefix.as_bytes(), &self.body].concat())
    }
}

/// One field of each request's data, as a JSON array to compare with a `json!` one.
pub fn data_column(requests: &[Request], field: &str) -> Value {
    requests.iter().map(|request| request.data()[field].take()).collect()
}
