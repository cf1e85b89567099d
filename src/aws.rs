//! The AWS SDK, set up so that no call can hang.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName;

/// The SDK has no limit of its own on a call. A long poll adds its wait to this.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// SQS and SNS take at most this many entries in a batch.
pub const BATCH_ENTRIES: usize = 10;

/// Region, endpoint and credentials from the SDK's usual chain.
pub async fn config() -> SdkConfig {
    let timeouts = TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build();
    // The timeout covers a stalled reply, so the SDK need not watch every body for one.
    let unwatched = StalledStreamProtectionConfig::disabled();
    aws_config::from_env().timeout_config(timeouts).stalled_stream_protection(unwatched).load().await
}

/// The last part of a queue's URL or a topic's ARN. Unlike a URL, it may be logged.
pub fn name_of(url_or_arn: &str) -> &str {
    let trimmed = url_or_arn.trim_end_matches('/');
    trimmed.rsplit(['/', ':']).next().unwrap_or(trimmed)
}

pub fn is_fifo(url_or_arn: &str) -> bool {
    name_of(url_or_arn).ends_with(".fifo")
}

/// A failed call in one line. The SDK's own `Display` says only "service error".
pub fn failure<E, R>(error: SdkError<E, R>) -> anyhow::Error
where
    E: Error + ProvideErrorMetadata + 'static,
    R: std::fmt::Debug,
{
    if let Some(code) = error.code() {
        return anyhow::anyhow!("{code}: {}", error.message().unwrap_or("no message"));
    }
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.last() {
        Some(root) => anyhow::anyhow!("{error}: {root}"),
        None => anyhow::anyhow!("{error}"),
    }
}

/// A queue's settings and depth.
pub async fn queue_attributes(
    sqs: &aws_sdk_sqs::Client,
    url: &str,
) -> anyhow::Result<HashMap<QueueAttributeName, String>> {
    let reply = sqs.get_queue_attributes().queue_url(url).attribute_names(QueueAttributeName::All).send().await;
    Ok(reply.map_err(failure)?.attributes.unwrap_or_default())
}

/// One numeric setting of a queue.
pub async fn queue_number(sqs: &aws_sdk_sqs::Client, url: &str, name: QueueAttributeName) -> anyhow::Result<u64> {
    let number = queue_attributes(sqs, url).await?.get(&name).and_then(|text| text.parse().ok());
    number.ok_or_else(|| anyhow::anyhow!("SQS did not give the queue's {name}"))
}
