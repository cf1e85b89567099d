"""`make chaos`: publishes to three replicas while things break, then balances a ledger."""

import argparse
import asyncio
import random
import shutil
import signal
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import urlsplit

import workload
from cluster import PATIENCE_SECONDS, Cluster
from faults import Faults
from hosts import REPLICAS, Containers, Hosts, Loopback
from ledger import Ledger
from link import Link
from queues import Queues
from receiver import Receiver
from scenarios import SCENARIOS, Scenario
from services import localstack

EVENTS_A_SECOND = 200
RUN_SECONDS = 1800


async def publish(queues: Queues, events: list[workload.Event], seconds: float) -> None:
    """A burst each second, since LocalStack's cost follows calls rather than messages."""
    began, size = time.monotonic(), max(1, round(len(events) / seconds))
    for start in range(0, len(events), size):
        await asyncio.sleep(began + seconds * start / len(events) - time.monotonic())
        await asyncio.to_thread(queues.publish, events[start : start + size])


async def unfinished(cluster: Cluster, queues: Queues) -> list[object]:
    """Waits until the cluster is done, or stops getting closer. Returns what is left."""
    least, deadline, calm = sys.maxsize, 0.0, 0
    while calm < 3:
        await asyncio.sleep(1)
        left = {"unready": sum([not await cluster.is_ready(replica) for replica in REPLICAS])}
        if not left["unready"]:
            left["queued"] = await asyncio.to_thread(queues.backlog)
            status = await cluster.api("GET", "/admin/status")
            left |= {name: status[name] for name in ("waiting", "dlqUnpublished")}
        total = sum(left.values())
        calm = 0 if total else calm + 1
        if not deadline or (not left["unready"] and total < least):
            least = sys.maxsize if left["unready"] else total
            deadline = time.monotonic() + PATIENCE_SECONDS
        if time.monotonic() > deadline:
            return [left]
    return []


async def run(scenario: Scenario, options: argparse.Namespace, logs: Path) -> bool:
    subscriptions = workload.subscriptions(scenario.kinds)
    count = options.events or scenario.events
    events = workload.events(scenario.kinds, count, random.Random(options.seed))
    seconds = max(scenario.least_seconds, count / EVENTS_A_SECOND)
    receiver = Receiver(subscriptions, options.seed)

    async with AsyncExitStack() as cleanup:
        aws = cleanup.enter_context(localstack())
        queues, sqs = Queues(aws), Link(urlsplit(aws).port or 0)
        hosts: Hosts = (
            Containers(options.image, options.postgres_image, logs, cleanup)
            if options.image
            else Loopback(options.binary, logs, cleanup)
        )
        receiver_url = await receiver.listen(hosts.outside)
        sqs_url = f"http://{hosts.outside}:{await sqs.listen(hosts.outside)}"
        wiring = queues.settings(sqs_url) | {"ALLOWED_TARGETS": f"{hosts.outside}/32"}
        cluster = Cluster(hosts, scenario.settings | wiring)
        cleanup.push_async_callback(cluster.close)
        await cluster.start_postgres()
        for replica in REPLICAS:
            await cluster.start(replica)
        by_id = {}
        for each in subscriptions:
            created = await cluster.api(
                "POST", "/webhooks/subscriptions", each.owner, each.request(receiver_url)
            )
            by_id[created["id"]] = each

        async with asyncio.TaskGroup() as tasks:
            traffic = tasks.create_task(publish(queues, events, seconds))
            await scenario.play(
                *(
                    Faults(cluster, sqs, f"{options.seed} {track}", traffic)
                    for track in ("replicas", "services")
                )
            )
        left = await unfinished(cluster, queues)
        ledger = Ledger(
            by_id, events, receiver.requests, await asyncio.to_thread(queues.dead_letters)
        )

    panics: list[object] = [log.name for log in logs.iterdir() if "panicked" in log.read_text()]
    rules = {"the cluster finished its work": left, "nothing panicked": panics}
    return report(ledger, rules | ledger.discrepancies() | scenario.rules(ledger))


def report(ledger: Ledger, rules: dict[str, list[object]]) -> bool:
    silence = max(ledger.longest_silences().values())
    print(
        f"\n{len(ledger.published)} events, {len(ledger.requests)} requests, "
        f"{len(ledger.repeats())} repeats, {len(ledger.dead_letters)} DLQ messages; "
        f"no healthy receiver waited over {silence:.1f} s for its next request"
    )
    for rule, broken in rules.items():
        print(
            f"  FAILED  {rule}: {len(broken)}, such as {broken[:3]}"
            if broken
            else f"  ok      {rule}"
        )
    return not any(rules.values())


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", choices=SCENARIOS, default="faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--events", type=int, help="default: 20,000 for `faults`")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--binary", type=Path, help="run this fanhook on loopback")
    where.add_argument("--image", help="run this image in containers")
    parser.add_argument("--postgres-image", default="postgres:17")
    options = parser.parse_args()

    logs = Path(mkdtemp(prefix="fanhook-chaos-logs-"))
    print(
        f"{options.scenario}, seed {options.seed}; a failed run leaves its logs in {logs}",
        flush=True,
    )
    running = asyncio.create_task(run(SCENARIOS[options.scenario], options, logs))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
    if not await asyncio.wait_for(running, RUN_SECONDS):
        return 1
    shutil.rmtree(logs)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main()))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Stopped")
