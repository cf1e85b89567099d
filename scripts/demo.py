"""`make demo`: starts the daemon and the sink, and plays the scenario. Needs `with-services`."""

import os
import secrets
import sys

from processes import exit_on_signals, fanhook_service
from scenario import DLQ, Stack, play, show, step


def main(fanhook: str) -> None:
    exit_on_signals()
    aws_url = os.environ["AWS_ENDPOINT_URL"]
    token = secrets.token_hex()
    secret = f"whsec_{secrets.token_hex()}"
    settings = {
        "DATABASE_URL": os.environ["TEST_DATABASE_URL"],
        "WEBHOOK_EVENTS_QUEUE_URL": f"{aws_url}/000000000000/otterworks-webhook-events",
        "WEBHOOK_DLQ_URL": f"{aws_url}/000000000000/{DLQ}",
        "API_TOKEN": token,
        "ALLOWED_TARGETS": "127.0.0.1/32",
        "DELIVERY_MAX_ATTEMPTS": "4",
        "DELIVERY_BACKOFF_BASE_MS": "200",
        # A stop waits for open polls.
        "CONSUMER_WAIT_SECONDS": "1",
    }
    with (
        fanhook_service([fanhook, "sink"], "/health", {"SINK_SECRET": secret}) as sink_url,
        fanhook_service([fanhook, "serve"], "/ready", settings) as api_url,
    ):
        step("SNS → SQS → fanhook → a verifying receiver, all on this machine")
        show(f"Postgres    {settings['DATABASE_URL']}\nLocalStack  {aws_url}")
        show(f"fanhook     {api_url}\nsink        {sink_url}")
        play(
            Stack(
                fanhook=[fanhook],
                api_url=api_url,
                api_token=token,
                aws_url=aws_url,
                sink_url=sink_url,
                sink_url_for_daemon=sink_url,
                sink_secret=secret,
            )
        )
    step("Every step passed. To deliver to a receiver of your own, see docs/getting-started.md")


if __name__ == "__main__":
    main(sys.argv[1])
