resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = {
    queue-age = {
      queue       = local.events.name
      metric      = "ApproximateAgeOfOldestMessage"
      threshold   = var.queue_age_alarm_seconds
      description = "fanhook is not taking events off its queue. See docs/runbook.md#queue-age."
    }
    dlq-depth = {
      queue       = local.dlq.name
      metric      = "ApproximateNumberOfMessagesVisible"
      threshold   = var.dlq_depth_alarm
      description = "fanhook gave up on some webhooks. See docs/runbook.md#dlq-depth."
    }
  }

  alarm_name        = "${var.name}-${each.key}"
  alarm_description = each.value.description

  namespace           = "AWS/SQS"
  metric_name         = each.value.metric
  dimensions          = { QueueName = each.value.queue }
  statistic           = "Maximum"
  period              = 60
  evaluation_periods  = 5
  comparison_operator = "GreaterThanThreshold"
  threshold           = each.value.threshold

  # SQS stops reporting on a queue that has been empty and unused for six hours.
  treat_missing_data = "notBreaching"

  alarm_actions = var.alarm_actions
  ok_actions    = var.alarm_actions
  tags          = var.tags
}
