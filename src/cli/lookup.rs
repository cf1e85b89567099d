//! Topics and queues by the names that people type.

use anyhow::{Context, Result, bail};

use crate::aws;

pub const DEFAULT_TOPIC: &str = "otterworks-events";

/// The SDK's settings, with the commonest gap named before a call trips on it.
pub async fn aws_config() -> Result<aws_config::SdkConfig> {
    let config = aws::config().await;
    let region = config.region().filter(|region| !region.as_ref().trim().is_empty());
    region.context("no AWS region: set AWS_REGION (for LocalStack, AWS_ENDPOINT_URL too)")?;
    Ok(config)
}

pub async fn topic_arn(sns: &aws_sdk_sns::Client, name_or_arn: &str) -> Result<String> {
    if name_or_arn.starts_with("arn:") {
        return Ok(name_or_arn.to_owned());
    }
    let arns = topic_arns(sns).await.context("cannot list the topics; a topic's ARN needs no listing")?;
    if let Some(arn) = arns.iter().find(|arn| aws::name_of(arn) == name_or_arn) {
        return Ok(arn.clone());
    }
    let names = Vec::from_iter(arns.iter().take(10).map(|arn| aws::name_of(arn))).join(", ");
    let others = if names.is_empty() { String::new() } else { format!(", or pick another with --topic: {names}") };
    bail!("there is no topic {name_or_arn}. Create it with `fanhook provision --topic {name_or_arn}`{others}")
}

pub async fn topic_arns(sns: &aws_sdk_sns::Client) -> Result<Vec<String>> {
    let topics = sns.list_topics().into_paginator().items().send().try_collect().await.map_err(aws::failure)?;
    Ok(topics.into_iter().filter_map(|topic| topic.topic_arn).collect())
}

pub async fn queue_url(sqs: &aws_sdk_sqs::Client, name: &str) -> Result<Option<String>> {
    match sqs.get_queue_url().queue_name(name).send().await {
        Ok(found) => Ok(found.queue_url),
        Err(error) if error.as_service_error().is_some_and(|error| error.is_queue_does_not_exist()) => Ok(None),
        Err(error) => Err(aws::failure(error).context(format!("cannot look for the queue {name}"))),
    }
}
