//! A stand-in for one SQS queue behind an SNS topic, since LocalStack is slower than the daemon.
//! It speaks the JSON protocol to the real SDK. A message is made when it is received, and never shown twice.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use hyper::StatusCode;
use hyper::http::request::Parts;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::server::{Handler, Server};
use crate::workload::{Workload, noise};

const TOPIC: &str = "arn:aws:sns:us-east-1:000000000000:events";

pub struct Queue {
    sqs: Arc<Sqs>,
    server: Server,
}

impl Queue {
    /// `delay` is added to every call.
    pub fn start(workload: Workload, delay: Duration) -> Result<Self> {
        let (messages, arrivals, polls) = Default::default();
        let sqs = Arc::new(Sqs { workload, delay, messages, arrivals, polls });
        Ok(Self { server: Server::start(sqs.clone(), None)?, sqs })
    }

    /// What points a daemon at this queue.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let endpoint = &self.server.url;
        vec![
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("WEBHOOK_EVENTS_QUEUE_URL", format!("{endpoint}/000000000000/events")),
        ]
    }

    /// Makes every event below this number available.
    pub fn fill_to(&self, end: u64) {
        self.sqs.messages.lock().visible.end = end;
        self.sqs.arrivals.notify_waiters();
    }

    pub fn undeleted(&self) -> u64 {
        let messages = self.sqs.messages.lock();
        messages.visible.end - messages.visible.start + messages.hidden.len() as u64
    }

    pub fn open_polls(&self) -> usize {
        self.sqs.polls.len()
    }
}

struct Sqs {
    workload: Workload,
    delay: Duration,
    messages: Mutex<Messages>,
    arrivals: Notify,
    polls: TaskTracker,
}

#[derive(Default)]
struct Messages {
    visible: Range<u64>,
    hidden: HashSet<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Receive {
    max_number_of_messages: Option<usize>,
    wait_time_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeleteBatch {
    entries: Vec<Delete>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Delete {
    id: String,
    receipt_handle: String,
}

impl Sqs {
    async fn call(&self, target: &str, body: &[u8]) -> Result<Value> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        match target.trim_start_matches("AmazonSQS.") {
            "ReceiveMessage" => self.polls.track_future(self.receive(serde_json::from_slice(body)?)).await,
            "DeleteMessageBatch" => self.delete(serde_json::from_slice(body)?),
            "GetQueueAttributes" => Ok(json!({"Attributes": {
                "MessageRetentionPeriod": "345600",
                "VisibilityTimeout": "30",
                "ApproximateNumberOfMessages": self.messages.lock().visible.clone().count().to_string(),
            }})),
            other => bail!("the stand-in has no {other}"),
        }
    }

    async fn receive(&self, request: Receive) -> Result<Value> {
        let most = request.max_number_of_messages.unwrap_or(1);
        check_batch(most)?;
        let wait = Duration::from_secs(request.wait_time_seconds.unwrap_or(0));
        let events = tokio::time::timeout(wait, self.take(most)).await.unwrap_or_default();
        Ok(Value::from_iter([("Messages", Value::from_iter(events.into_iter().map(|event| self.message(event))))]))
    }

    async fn take(&self, most: usize) -> Vec<u64> {
        loop {
            let arrival = self.arrivals.notified();
            let events: Vec<u64> = self.messages.lock().visible.by_ref().take(most).collect();
            if !events.is_empty() {
                self.messages.lock().hidden.extend(&events);
                return events;
            }
            arrival.await;
        }
    }

    /// With the fields and sizes of a real notification, all of which the daemon must read past.
    fn message(&self, event: u64) -> Value {
        let now = Timestamp::now();
        let notification = format!(
            concat!(
                r#"{{"Type":"Notification","MessageId":"{id}","TopicArn":"{topic}","Message":{message},"#,
                r#""Timestamp":"{now:.3}","SignatureVersion":"1","Signature":"{signature}","#,
                r#""SigningCertURL":"https://sns.example/SimpleNotificationService-{id}.pem","#,
                r#""UnsubscribeURL":"https://sns.example/?Action=Unsubscribe&SubscriptionArn={topic}:{id}"}}"#
            ),
            id = Uuid::new_v4(),
            topic = TOPIC,
            message = Value::String(self.workload.published(event)),
            now = now,
            signature = noise(344),
        );
        json!({
            "MessageId": Uuid::new_v4(),
            "ReceiptHandle": format!("{event}:{}", noise(400)),
            "Body": notification,
            "Attributes": {"SentTimestamp": now.as_millisecond().to_string(), "ApproximateReceiveCount": "1"},
        })
    }

    fn delete(&self, batch: DeleteBatch) -> Result<Value> {
        check_batch(batch.entries.len())?;
        let mut messages = self.messages.lock();
        for entry in &batch.entries {
            messages.hidden.remove(&entry.receipt_handle.split(':').next().unwrap_or_default().parse()?);
        }
        let successful: Vec<_> = batch.entries.iter().map(|entry| json!({"Id": entry.id})).collect();
        Ok(json!({"Successful": successful, "Failed": []}))
    }
}

fn check_batch(size: usize) -> Result<()> {
    ensure!((1..=10).contains(&size), "a batch holds 1 to 10 messages, not {size}");
    Ok(())
}

impl Handler for Sqs {
    async fn handle(&self, head: Parts, body: Bytes) -> (StatusCode, String) {
        let target = head.headers.get("x-amz-target").and_then(|value| value.to_str().ok());
        let (status, reply) = match self.call(target.unwrap_or_default(), &body).await {
            Ok(reply) => (StatusCode::OK, reply),
            Err(error) => {
                eprintln!("  SQS refused a call: {error}");
                (StatusCode::BAD_REQUEST, json!({"__type": "UnsupportedOperation", "message": error.to_string()}))
            }
        };
        (status, serde_json::to_string(&reply).expect("a JSON value can be written"))
    }
}
