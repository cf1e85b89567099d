# There is no redrive policy: an outage would burn receive counts and move healthy events away.
# The daemon stores what it cannot read, and fills the DLQ itself.
resource "aws_sqs_queue" "this" {
  for_each = toset(["events", "dlq"])

  name       = "${var.name}-${each.key}${var.fifo ? ".fifo" : ""}"
  fifo_queue = var.fifo

  # Both are SQS's maximum. Retention is how long an outage can last with no event lost.
  message_retention_seconds = 14 * 24 * 60 * 60
  max_message_size          = 1024 * 1024

  # Also how long the messages that a killed replica had received stay hidden.
  visibility_timeout_seconds = 60

  kms_master_key_id       = var.kms_key_arn
  sqs_managed_sse_enabled = var.kms_key_arn == null ? true : null

  tags = var.tags
}

locals {
  events = aws_sqs_queue.this["events"]
  dlq    = aws_sqs_queue.this["dlq"]
}

data "aws_iam_policy_document" "topic_sends" {
  statement {
    actions   = ["sqs:SendMessage"]
    resources = [local.events.arn]

    principals {
      type        = "Service"
      identifiers = ["sns.amazonaws.com"]
    }

    condition {
      test     = "ArnEquals"
      variable = "aws:SourceArn"
      values   = [var.topic_arn]
    }
  }
}

resource "aws_sqs_queue_policy" "events" {
  queue_url = local.events.url
  policy    = data.aws_iam_policy_document.topic_sends.json
}

resource "aws_sns_topic_subscription" "events" {
  topic_arn     = var.topic_arn
  protocol      = "sqs"
  endpoint      = local.events.arn
  filter_policy = var.filter_policy

  # SNS's envelope carries the id by which a repeat of an event without its own is recognised.
  raw_message_delivery = false

  # SNS drops what the queue refuses.
  depends_on = [aws_sqs_queue_policy.events]
}
