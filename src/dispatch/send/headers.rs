//! The headers of a webhook request.

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, InvalidHeaderName, USER_AGENT};

use crate::delivery::signature;
use crate::dispatch::lane::Job;
use crate::subscription::Target;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("fanhook/", env!("CARGO_PKG_VERSION")));
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// The names that carry the operator's prefix.
pub struct HeaderNames {
    signature: HeaderName,
    timestamp: HeaderName,
    event: HeaderName,
    event_id: HeaderName,
    delivery_id: HeaderName,
    attempt: HeaderName,
}

impl HeaderNames {
    pub fn new(prefix: &str) -> Result<Self, InvalidHeaderName> {
        let name = |suffix: &str| format!("{prefix}-{suffix}").parse();
        Ok(Self {
            signature: name("Signature")?,
            timestamp: name("Timestamp")?,
            event: name("Event")?,
            event_id: name("Event-ID")?,
            delivery_id: name("Delivery-ID")?,
            attempt: name("Attempt")?,
        })
    }

    pub fn headers(&self, job: &Job, target: &Target, body: &[u8], now: Timestamp) -> HeaderMap {
        let (secrets, time, id) = (target.secrets(now), now.as_second(), job.ticket.delivery.to_string());
        let own = [
            (USER_AGENT, AGENT),
            (CONTENT_TYPE, carried(job.subscription.controls.content_type())),
            (self.signature.clone(), carried(&signature::stripe(&secrets, time, body))),
            (self.timestamp.clone(), time.into()),
            (self.event.clone(), carried(&job.event.kind)),
            (self.event_id.clone(), carried(&job.event.id)),
            (self.delivery_id.clone(), carried(&id)),
            (self.attempt.clone(), (job.ticket.attempts + 1).into()),
            (HeaderName::from_static("webhook-id"), carried(&id)),
            (HeaderName::from_static("webhook-timestamp"), time.into()),
            (HeaderName::from_static("webhook-signature"), carried(&signature::standard(&secrets, &id, time, body))),
        ];
        let extra = target.headers.iter().filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        let mut headers = HeaderMap::with_capacity(own.len() + target.headers.len() + 3);
        // Ours come last, and so win over an extra header that was saved under another prefix.
        for (name, value) in extra.chain(own) {
            headers.insert(name, value);
        }
        headers
    }
}

/// The text itself where a header can carry it unchanged, and otherwise percent-encoded.
fn carried(text: &str) -> HeaderValue {
    let is_plain = text.trim_ascii().len() == text.len() && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let value = if is_plain { text.parse() } else { utf8_percent_encode(text, ESCAPED).to_string().parse() };
    value.unwrap_or(HeaderValue::from_static(""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_only_what_a_header_cannot_carry() {
        let texts = ["Order Created 100%", "é 100%", "a\r\nb: c", " padded"];
        assert_eq!(texts.map(carried), ["Order Created 100%", "%C3%A9%20100%25", "a%0D%0Ab:%20c", "%20padded"]);
    }
}
