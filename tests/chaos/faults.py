"""What goes wrong, and when. The seed fixes the faults' order, victims and lengths."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

from cluster import Cluster
from hosts import REPLICAS
from link import Link

Fault = Callable[[], Awaitable[None]]

# With the run's 2 s timeout, a silent replica loses its lanes after 12 s.
WITHIN_A_LEASE = (1, 6)
PAST_A_LEASE = (13, 16)
# The SDK hides an outage that is shorter than a call's 10 s timeout.
PAST_A_CALL = (12, 16)


class Faults:
    """One track of faults. A run plays two tracks at once, so that faults overlap."""

    def __init__(self, cluster: Cluster, sqs: Link, seed: str, traffic: asyncio.Task[None]) -> None:
        self._cluster, self._sqs, self._traffic = cluster, sqs, traffic
        self._rng = random.Random(seed)
        self._began = time.monotonic()

    async def play(self, faults: list[Fault], lull: tuple[float, float]) -> None:
        """Plays shuffled rounds of `faults` until the traffic ends, and at least one round."""
        played = 0
        while True:
            for fault in self._rng.sample(faults, len(faults)):
                await asyncio.sleep(self._rng.uniform(*lull))
                await fault()
                played += 1
                if played >= len(faults) and self._traffic.done():
                    return

    async def kill(self) -> None:
        replica = self._rng.choice(REPLICAS)
        await self._cluster.end(replica, SIGKILL)
        await self._last(f"replica {replica} is killed", (0, 3))
        await self._cluster.start(replica)

    async def kill_busiest(self) -> None:
        replica = await self._cluster.busiest()
        lanes = await self._cluster.metric(replica, "webhook_lanes_held")
        await self._cluster.end(replica, SIGKILL)
        await self._last(f"replica {replica} is killed, holding {lanes:.0f} lanes", (30, 30))
        await self._cluster.start(replica)

    async def pause(self) -> None:
        await self._freeze(WITHIN_A_LEASE)

    async def freeze(self) -> None:
        await self._freeze(PAST_A_LEASE)

    async def rolling_restart(self) -> None:
        self._say("rolling restart")
        for replica in REPLICAS:
            if status := await self._cluster.end(replica, SIGTERM):
                self._say(f"replica {replica} stopped with status {status}")
            await self._cluster.start(replica)

    async def partition(self) -> None:
        replica = self._rng.choice(REPLICAS)
        await self._cluster.hosts.partition(replica)
        await self._last(f"replica {replica} is cut off from Postgres", PAST_A_LEASE)
        if await self._cluster.is_ready(replica):
            raise RuntimeError(f"replica {replica} calls itself ready without Postgres")
        await self._cluster.hosts.rejoin(replica, reset=self._rng.random() < 0.5)

    async def postgres_crash(self) -> None:
        await self._cluster.crash_postgres()
        await self._last("Postgres is down after a crash", (0, 5))
        await self._cluster.start_postgres()

    async def sqs_outage(self) -> None:
        self._sqs.cut()
        await self._last("SQS is out of reach", PAST_A_CALL)
        self._sqs.heal(reset=self._rng.random() < 0.5)

    async def _freeze(self, span: tuple[float, float]) -> None:
        replica = self._rng.choice(REPLICAS)
        await self._cluster.signal(replica, SIGSTOP)
        await self._last(f"replica {replica} is frozen", span)
        await self._cluster.signal(replica, SIGCONT)

    async def _last(self, what: str, span: tuple[float, float]) -> None:
        seconds = self._rng.uniform(*span)
        self._say(f"{what}, for {seconds:.1f} s")
        await asyncio.sleep(seconds)

    def _say(self, what: str) -> None:
        print(f"{time.monotonic() - self._began:6.1f} s  {what}", flush=True)
