"""Applies the Terraform module to LocalStack, then works what it made with the real binary."""

import json
import os
import secrets
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import boto3

from aws_calls import Permission, recorded_endpoint
from harness import (
    DEPLOY,
    FANHOOK,
    OWNER,
    ROOT,
    attempt,
    call,
    daemon,
    environment,
    expect,
    new_database,
    run,
    sink,
    subscribe,
    wait_for_webhook,
)
from processes import wait_for

PLUGINS = ROOT / ".tools/terraform/plugins"
os.environ |= {"CHECKPOINT_DISABLE": "1", "TF_CLI_ARGS": "-no-color"}


def apply(scratch: Path) -> Any:
    """Works on a copy, so that no state or lock file is left in the repository."""
    formatting = attempt("terraform", "fmt", "-check", "-recursive", "-diff", DEPLOY)
    expect(formatting.returncode == 0, "terraform fmt has nothing to change", formatting.stdout)

    shutil.copytree(DEPLOY, scratch, dirs_exist_ok=True)
    terraform = ["terraform", f"-chdir={scratch / 'checks'}"]
    run(*terraform, "init", *([f"-plugin-dir={PLUGINS}"] if PLUGINS.is_dir() else []))
    print("...     applying, which takes a minute or two", flush=True)
    run(*terraform, "apply", "-auto-approve")
    plan = attempt(*terraform, "plan", "-detailed-exitcode")
    expect(plan.returncode == 0, "a second apply would change nothing", plan.stdout + plan.stderr)
    return json.loads(run(*terraform, "output", "-json", "stacks"))


def granted_by(policy_arn: str) -> set[Permission]:
    version = boto3.client("iam").get_policy_version(PolicyArn=policy_arn, VersionId="v1")
    document: Any = version["PolicyVersion"]["Document"]
    return {
        (action, statement["Resource"].rpartition(":")[2])
        for statement in document["Statement"]
        for action in (
            [statement["Action"]] if isinstance(statement["Action"], str) else statement["Action"]
        )
    }


def queue_attributes(url: str) -> Any:
    return boto3.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])[
        "Attributes"
    ]


def check_queues(kind: str, stack: Any) -> None:
    urls = [stack["settings"][name] for name in ("WEBHOOK_EVENTS_QUEUE_URL", "WEBHOOK_DLQ_URL")]
    events, dlq = map(queue_attributes, urls)
    expect(
        all(
            each.get("KmsMasterKeyId") or each["SqsManagedSseEnabled"] == "true"
            for each in (events, dlq)
        ),
        f"{kind}: both queues are encrypted",
    )
    [statement] = json.loads(events["Policy"])["Statement"]
    expect(
        statement.get("Condition") == {"ArnEquals": {"aws:SourceArn": stack["topic_arn"]}},
        f"{kind}: only the topic may send to the queue",
        statement,
    )
    watched = {
        (alarm["MetricName"], alarm["Dimensions"][0]["Value"])
        for alarm in boto3.client("cloudwatch").describe_alarms()["MetricAlarms"]
    }
    metrics = ["ApproximateAgeOfOldestMessage", "ApproximateNumberOfMessagesVisible"]
    wanted = {(metric, url.rpartition("/")[2]) for metric, url in zip(metrics, urls, strict=True)}
    expect(wanted <= watched, f"{kind}: alarms watch the queue's age and the DLQ's depth", watched)


def publish(topic_arn: str) -> None:
    fifo: Any = {"MessageGroupId": OWNER, "MessageDeduplicationId": "e1"}
    boto3.client("sns").publish(
        TopicArn=topic_arn,
        Message=json.dumps({"eventId": "e1", "ownerId": OWNER}),
        MessageAttributes={"eventType": {"DataType": "String", "StringValue": "paid"}},
        **(fifo if topic_arn.endswith(".fifo") else {}),
    )


def check_traffic(kind: str, stack: Any) -> None:
    token = secrets.token_hex(32)
    needed: dict[str, set[Permission]] = {"daemon": set(), "ops": set()}
    with (
        recorded_endpoint(needed["daemon"]) as daemon_endpoint,
        recorded_endpoint(needed["ops"]) as ops_endpoint,
        sink() as receiver,
    ):
        settings = stack["settings"] | {
            "AWS_ENDPOINT_URL": daemon_endpoint,
            "DATABASE_URL": new_database(),
            "ADMIN_TOKEN": token,
            "ALLOWED_TARGETS": "127.0.0.1/32",
            "DELIVERY_MAX_ATTEMPTS": "1",
            "CONSUMER_WAIT_SECONDS": "1",
        }
        with daemon(settings) as api:
            subscribe(api, token, f"{receiver}/hook")
            subscribe(api, token, f"{receiver}/fail")
            publish(stack["topic_arn"])
            expect(wait_for_webhook(receiver, "e1"), f"{kind}: an event on the topic is delivered")

            doctor = attempt(FANHOOK, "doctor", env=environment(settings))
            expect(doctor.returncode == 0, f"{kind}: doctor is content", doctor.stdout)

            wait_for("the dead letter", lambda: call(api, "/dead-letters", token)["count"])
            client = {"AWS_ENDPOINT_URL": ops_endpoint, "FANHOOK_URL": api, "FANHOOK_TOKEN": token}
            ops = environment(stack["settings"] | client)
            letter = run(FANHOOK, "dlq", "list", "--json", env=ops)
            expect('"eventId":"e1"' in letter, f"{kind}: a dead letter reaches the DLQ", letter)
            run(FANHOOK, "dlq", "discard", "--yes", env=ops)

    # Only doctor asks for this, and it does without.
    needed["daemon"].discard(("sns:ListSubscriptions", "*"))
    for role, used in needed.items():
        granted = {
            each for each in granted_by(stack[f"{role}_policy_arn"]) if "kms:" not in each[0]
        }
        expect(used == granted, f"{kind}: the {role} policy is just the calls made", used ^ granted)


with TemporaryDirectory() as folder:
    stacks = apply(Path(folder))
for name, outputs in stacks.items():
    check_queues(name, outputs)
    check_traffic(name, outputs)
