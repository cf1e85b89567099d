//! Checks both signatures of a request as a customer would, with none of the daemon's code.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use hyper::HeaderMap;
use sha2::Sha256;

const KEY: [u8; 48] = [7; 48];

/// Every subscription's secret, as long as a generated one.
pub static SECRET: LazyLock<String> = LazyLock::new(|| format!("whsec_{}", BASE64_STANDARD.encode(KEY)));

pub fn verify(headers: &HeaderMap, body: &[u8]) -> Result<()> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).with_context(|| format!("no {name}"));

    let stripe = header("x-otterworks-signature")?.strip_prefix("t=").and_then(|rest| rest.split_once(",v1="));
    let (time, signature) = stripe.context("a malformed X-OtterWorks-Signature")?;
    check(SECRET.as_bytes(), &[time], body, &hex::decode(signature)?).context("a wrong X-OtterWorks-Signature")?;

    let signature = header("webhook-signature")?.strip_prefix("v1,").context("a malformed webhook-signature")?;
    let signed = [header("webhook-id")?, header("webhook-timestamp")?];
    check(&KEY, &signed, body, &BASE64_STANDARD.decode(signature)?).context("a wrong webhook-signature")
}

fn check(key: &[u8], prefixes: &[&str], body: &[u8], signature: &[u8]) -> Result<()> {
    let keyed = Hmac::<Sha256>::new_from_slice(key)?;
    let prefixed = prefixes.iter().fold(keyed, |mac, prefix| mac.chain_update(prefix).chain_update("."));
    Ok(prefixed.chain_update(body).verify_slice(signature)?)
}
