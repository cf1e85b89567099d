//! The checks on SQS and SNS.

use std::collections::HashMap;

use aws_sdk_sqs::error::ProvideErrorMetadata;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;

use super::finding::{Check, Finding};
use crate::aws;
use crate::cli::lookup;

const AWS_SETTINGS: &str = "Check AWS_REGION, the credentials and, for LocalStack, AWS_ENDPOINT_URL.";
/// SQS refuses each of these, so a call that carries one shows whether it is permitted and does nothing.
const NO_SUCH_HANDLE: &str = "fanhook-doctor";
const TOO_MANY_MESSAGES: i32 = 11;
const FORBIDDEN_BODY: &str = "\0";

struct Queue {
    url: String,
    attributes: HashMap<Attribute, String>,
}

impl Queue {
    fn attribute(&self, name: Attribute) -> &str {
        self.attributes.get(&name).map_or("", String::as_str)
    }

    fn arn(&self) -> &str {
        self.attribute(Attribute::QueueArn)
    }
}

pub async fn check(intake_urls: &[String], dlq_url: Option<&str>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if intake_urls.is_empty() {
        findings.push(Check("queue").ok("none is set, so events arrive over HTTP only"));
    }
    if dlq_url.is_none() {
        findings.push(Check("DLQ").ok("none is set, so dead letters are in the database only"));
    }
    if intake_urls.is_empty() && dlq_url.is_none() {
        return findings;
    }
    let config = match lookup::aws_config().await {
        Ok(config) => config,
        Err(error) => return vec![Check("AWS").problem(error.to_string(), AWS_SETTINGS)],
    };
    let (sqs, sns) = (aws_sdk_sqs::Client::new(&config), aws_sdk_sns::Client::new(&config));
    let mut doctor = Doctor { sqs, sns, dlq_name: dlq_url.map_or("DLQ", aws::name_of).to_owned(), findings };
    let mut intake_arns = Vec::new();
    for url in intake_urls {
        intake_arns.extend(doctor.intake(url).await);
    }
    if let Some(url) = dlq_url {
        doctor.dlq(url, intake_urls.first().map_or("QUEUE", |url| aws::name_of(url)), &intake_arns).await;
    }
    doctor.findings
}

struct Doctor {
    sqs: aws_sdk_sqs::Client,
    sns: aws_sdk_sns::Client,
    dlq_name: String,
    findings: Vec<Finding>,
}

impl Doctor {
    /// Gives the queue's ARN, if it exists.
    async fn intake(&mut self, url: &str) -> Option<String> {
        let title = format!("queue {}", aws::name_of(url));
        let check = Check(&title);
        let queue = self.find(check, url, "WEBHOOK_EVENTS_QUEUE_URL", aws::name_of(url)).await?;
        let receive = self.sqs.receive_message().queue_url(url).max_number_of_messages(TOO_MANY_MESSAGES);
        let delete = self.sqs.delete_message().queue_url(url).receipt_handle(NO_SUCH_HANDLE);
        let release = self.sqs.change_message_visibility().queue_url(url).receipt_handle(NO_SUCH_HANDLE);
        let denied = [
            denial("sqs:ReceiveMessage", receive.visibility_timeout(0).wait_time_seconds(0).send().await),
            denial("sqs:DeleteMessage", delete.send().await),
            denial("sqs:ChangeMessageVisibility", release.visibility_timeout(0).send().await),
        ];
        self.findings.extend(permissions(check, &queue, &denied));
        self.feeds(check, &queue).await;
        Some(queue.arn().to_owned())
    }

    async fn dlq(&mut self, url: &str, intake_name: &str, intake_arns: &[String]) {
        let title = format!("DLQ {}", aws::name_of(url));
        let check = Check(&title);
        let Some(queue) = self.find(check, url, "WEBHOOK_DLQ_URL", intake_name).await else { return };
        if intake_arns.iter().any(|arn| arn == queue.arn()) {
            self.findings.push(check.problem(
                "it is also the intake queue, so the daemon would consume its own dead letters",
                "Point WEBHOOK_DLQ_URL at a queue of its own; `fanhook provision` creates one.",
            ));
        }
        if !queue.attribute(Attribute::RedrivePolicy).is_empty() {
            self.findings.push(check.warning(
                "it has a redrive policy, so reading it would move its messages away",
                "Remove the policy: `fanhook dlq` refuses such a queue.",
            ));
        }
        let send = self.sqs.send_message().queue_url(url).message_body(FORBIDDEN_BODY);
        self.findings.extend(permissions(check, &queue, &[denial("sqs:SendMessage", send.send().await)]));
    }

    /// Names all three, since `provision` would create any other under its default name.
    fn provision(&self, topic: &str, intake_name: &str) -> String {
        format!("`fanhook provision --topic {topic} --queue {intake_name} --dlq {}`", self.dlq_name)
    }

    async fn find(&mut self, check: Check<'_>, url: &str, variable: &str, intake_name: &str) -> Option<Queue> {
        let reply = self.sqs.get_queue_attributes().queue_url(url).attribute_names(Attribute::All).send().await;
        let problem = match reply {
            Ok(reply) => {
                let queue = Queue { url: url.to_owned(), attributes: reply.attributes.unwrap_or_default() };
                let visible = queue.attribute(Attribute::ApproximateNumberOfMessages);
                self.findings.push(check.ok(format!("exists; messages waiting: {visible}")));
                return Some(queue);
            }
            Err(error) if error.as_service_error().is_some_and(|error| error.is_queue_does_not_exist()) => {
                let provision = self.provision("TOPIC", intake_name);
                check.problem(
                    "it does not exist",
                    format!("Create it with {provision}, or mend {variable} or AWS_REGION."),
                )
            }
            Err(error) if is_denial(&error) => {
                check.problem(aws::failure(error).to_string(), "Allow sqs:GetQueueAttributes on it.")
            }
            Err(error) => check.problem(format!("SQS cannot be asked: {}", aws::failure(error)), AWS_SETTINGS),
        };
        self.findings.push(problem);
        None
    }

    async fn feeds(&mut self, check: Check<'_>, queue: &Queue) {
        let all = match self.sns.list_subscriptions().into_paginator().items().send().try_collect().await {
            Ok(all) => all,
            Err(error) => {
                let cause = format!("cannot tell whether a topic feeds it: {}", aws::failure(error));
                let cure = "Run this as someone who has sns:ListSubscriptions. The daemon does not need it.";
                return self.findings.push(check.warning(cause, cure));
            }
        };
        let ours = Vec::from_iter(all.iter().filter(|subscription| subscription.endpoint() == Some(queue.arn())));
        let name = aws::name_of(&queue.url);
        if ours.is_empty() {
            let cause = "no SNS topic feeds it";
            let cure =
                format!("Subscribe it with {}, unless producers send to it directly.", self.provision("TOPIC", name));
            let has_other_senders = ["events", "s3"]
                .iter()
                .any(|service| queue.attribute(Attribute::Policy).contains(&format!("\"{service}.amazonaws.com\"")));
            self.findings.push(if has_other_senders { check.warning(cause, cure) } else { check.problem(cause, cure) });
        }
        for subscription in ours {
            let topic_arn = subscription.topic_arn().unwrap_or_default();
            let topic = aws::name_of(topic_arn);
            self.findings.push(if subscription.subscription_arn() == Some("PendingConfirmation") {
                check.problem(
                    format!("its subscription to {topic} is not confirmed"),
                    "Open the SubscribeURL that `fanhook rejected list --reason sns_control --json` shows.",
                )
            } else if queue.attribute(Attribute::KmsMasterKeyId) == "alias/aws/sqs" {
                check.problem(
                    format!("it is encrypted with AWS's own KMS key, which {topic} may not use"),
                    "Use SQS-managed encryption, or a customer-managed key that sns.amazonaws.com may use.",
                )
            } else if !may_admit(queue.attribute(Attribute::Policy), topic_arn) {
                let cause = format!(
                    "{topic} is subscribed, but the queue's policy does not name it, and AWS drops what it sends"
                );
                check.warning(cause, format!("Add the statement with {}.", self.provision(topic_arn, name)))
            } else {
                check.ok(format!("fed by the topic {topic}"))
            });
        }
    }
}

/// Only IAM can judge a policy. This finds the two usual mistakes: none at all, and one for another topic.
fn may_admit(policy: &str, topic_arn: &str) -> bool {
    let topics = Vec::from_iter(policy.split('"').filter(|text| text.starts_with("arn:") && text.contains(":sns:")));
    !policy.is_empty() && (topics.is_empty() || topics.iter().any(|named| *named == topic_arn || named.contains('*')))
}

fn is_denial(error: &impl ProvideErrorMetadata) -> bool {
    error.code().is_some_and(|code| code.starts_with("AccessDenied"))
}

fn denial<T>(action: &str, reply: Result<T, impl ProvideErrorMetadata>) -> Option<&str> {
    reply.is_err_and(|error| is_denial(&error)).then_some(action)
}

fn permissions(check: Check, queue: &Queue, denials: &[Option<&str>]) -> Option<Finding> {
    let actions = Vec::from_iter(denials.iter().flatten().copied()).join(", ");
    let cure = format!("Allow {actions} on {} in the daemon's IAM policy.", queue.arn());
    (!actions.is_empty()).then(|| check.problem(format!("these credentials are denied {actions}"), cure))
}
