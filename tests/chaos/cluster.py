"""Three replicas and their Postgres, run as an orchestrator would."""

import asyncio
import contextlib
import re
from asyncio.subprocess import Process
from signal import SIGKILL, Signals
from typing import Any

import urllib3

from hosts import REPLICAS, Hosts

TOKEN = "chaos-admin-token-of-a-throw-away-cluster"
PATIENCE_SECONDS = 120


class Cluster:
    def __init__(self, hosts: Hosts, settings: dict[str, str]) -> None:
        self.hosts = hosts
        self._settings = settings | {"ADMIN_TOKEN": TOKEN}
        self._postgres: Process | None = None
        self._processes: dict[int, Process] = {}
        self._urls: dict[int, str] = {}

    async def start_postgres(self) -> None:
        self._postgres = await self.hosts.launch_postgres()

    async def crash_postgres(self) -> None:
        if self._postgres and self._postgres.returncode is None:
            await self.hosts.crash_postgres(self._postgres)
            await self._postgres.wait()

    async def start(self, replica: int) -> None:
        """Waits until it is ready, and starts it again if it gives up on an absent database."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                process, url = await self.hosts.launch_replica(replica, self._settings)
                self._processes[replica], self._urls[replica] = process, url
                while process.returncode is None:
                    if await self.is_ready(replica):
                        return
                    await asyncio.sleep(0.2)
                await asyncio.sleep(1)

    async def signal(self, replica: int, number: Signals) -> None:
        process = self._processes[replica]
        if process.returncode is not None:
            raise RuntimeError(f"replica {replica} exited by itself, with {process.returncode}")
        await self.hosts.signal(replica, process, number)

    async def end(self, replica: int, number: Signals) -> int:
        await self.signal(replica, number)
        return await asyncio.wait_for(self._processes[replica].wait(), PATIENCE_SECONDS)

    async def close(self) -> None:
        for replica, process in self._processes.items():
            if process.returncode is None:
                await self.end(replica, SIGKILL)
        await self.crash_postgres()

    async def is_ready(self, replica: int) -> bool:
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return (await self._request(replica, "GET", "/ready")).status == 200
        return False

    async def metric(self, replica: int, name: str) -> float:
        """The sum of its series."""
        text = (await self._request(replica, "GET", "/metrics")).data.decode()
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)))

    async def busiest(self) -> int:
        lanes = [await self.metric(replica, "webhook_lanes_held") for replica in REPLICAS]
        return lanes.index(max(lanes))

    async def api(self, method: str, path: str, owner: str = "", body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {TOKEN}"} | ({"X-User-ID": owner} if owner else {})
        reply = await self._request(0, method, f"/api/v1{path}", headers=headers, json=body)
        if reply.status >= 300:
            raise RuntimeError(f"{method} {path}: {reply.status} {reply.data.decode()}")
        return reply.json()

    async def _request(
        self, replica: int, method: str, path: str, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        url = self._urls[replica] + path
        return await asyncio.to_thread(
            urllib3.request, method, url, retries=False, timeout=20, **options
        )
