"""The kinds of run: who subscribes, what goes wrong, and what must hold beyond the ledger."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from faults import Faults
from ledger import Ledger
from workload import Kind

TAKEOVER_SECONDS = 25

SHORT_WAITS = {
    "DELIVERY_BACKOFF_BASE_MS": "50",
    "DELIVERY_BACKOFF_MAX_SECONDS": "1",
    "BREAKER_FAILURES": "0",
    "CONSUMER_WAIT_SECONDS": "1",
}


@dataclass(frozen=True)
class Scenario:
    kinds: list[Kind]
    events: int
    least_seconds: float
    """Publishing is spread over at least this long, so that every fault meets traffic."""
    play: Callable[[Faults, Faults], Awaitable[None]]
    settings: dict[str, str] = field(default_factory=dict)
    rules: Callable[[Ledger], dict[str, list[object]]] = lambda _: {}


async def everything(replicas: Faults, services: Faults) -> None:
    on_replicas = [
        replicas.kill,
        replicas.pause,
        replicas.freeze,
        replicas.partition,
        replicas.rolling_restart,
    ]
    async with asyncio.TaskGroup() as tracks:
        tracks.create_task(replicas.play([*on_replicas], lull=(1, 3)))
        tracks.create_task(
            services.play([services.postgres_crash, services.sqs_outage], lull=(8, 16))
        )


async def restarts(replicas: Faults, _: Faults) -> None:
    await replicas.play([replicas.rolling_restart], lull=(2, 4))


async def one_kill(replicas: Faults, _: Faults) -> None:
    await asyncio.sleep(10)
    await replicas.kill_busiest()


def slow_takeovers(ledger: Ledger) -> dict[str, list[object]]:
    silences = ledger.longest_silences().items()
    slow: list[object] = [silence for silence in silences if silence[1] > TAKEOVER_SECONDS]
    return {f"every lane sent again within {TAKEOVER_SECONDS} s": slow}


SCENARIOS = {
    "faults": Scenario(
        [*Kind], 20_000, 55, everything, SHORT_WAITS | {"DELIVERY_TIMEOUT_SECONDS": "2"}
    ),
    "rolling": Scenario(
        [*Kind],
        5_000,
        30,
        restarts,
        SHORT_WAITS,
        lambda ledger: {"no request was repeated": ledger.repeats()},
    ),
    "takeover": Scenario([Kind.HEALTHY], 4_000, 40, one_kill, rules=slow_takeovers),
}
