"""Where the replicas and Postgres run, and how the paths between them are cut."""

import asyncio
import json
import signal
import subprocess
import uuid
from asyncio.subprocess import Process
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from link import Link
from processes import free_port
from services import ROOT, as_unprivileged_owner

REPLICAS = range(3)


class Hosts(Protocol):
    outside: str
    """The address at which the replicas reach this process."""

    async def launch_postgres(self) -> Process: ...

    async def crash_postgres(self, postgres: Process) -> None: ...

    async def launch_replica(self, replica: int, settings: dict[str, str]) -> tuple[Process, str]:
        """Returns the process and the URL of its API."""

    async def signal(self, replica: int, process: Process, number: signal.Signals) -> None: ...

    async def partition(self, replica: int) -> None: ...

    async def rejoin(self, replica: int, *, reset: bool) -> None: ...


async def launch(log: Path, *command: str | Path, **options: Any) -> Process:
    with log.open("ab") as output:
        return await asyncio.create_subprocess_exec(
            *command, stdout=output, stderr=output, **options
        )


class Loopback:
    """Processes on this machine. Each replica reaches Postgres through a link of its own."""

    outside = "127.0.0.1"

    def __init__(self, binary: Path, logs: Path, cleanup: AsyncExitStack) -> None:
        self._binary, self._logs = binary.resolve(), logs
        self._programs = (ROOT / ".tools/postgres").resolve()
        self._port = free_port()
        self._links = [Link(self._port) for _ in REPLICAS]
        state = Path(cleanup.enter_context(TemporaryDirectory(prefix="fanhook-chaos-")))
        self._as_owner: dict[str, Any] = {"cwd": state, "env": {}, **as_unprivileged_owner(state)}
        initdb = [
            str(self._programs / "initdb"),
            "--no-sync",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "data",
        ]
        subprocess.run(initdb, capture_output=True, check=True, **self._as_owner)

    async def launch_postgres(self) -> Process:
        flags = ["-D", "data", "-h", self.outside, "-p", str(self._port), "-k", ""]
        program = self._programs / "postgres"
        return await launch(self._logs / "postgres.log", program, *flags, **self._as_owner)

    async def crash_postgres(self, postgres: Process) -> None:
        # Every backend exits at once, with no checkpoint. SIGKILL would reach only their parent.
        postgres.send_signal(signal.SIGQUIT)

    async def launch_replica(self, replica: int, settings: dict[str, str]) -> tuple[Process, str]:
        port, database_port = free_port(), await self._links[replica].listen(self.outside)
        database = f"postgres://postgres@{self.outside}:{database_port}/postgres"
        environment = settings | {"PORT": str(port), "DATABASE_URL": database}
        log = self._logs / f"replica-{replica}.log"
        process = await launch(log, self._binary, "serve", env=environment)
        return process, f"http://{self.outside}:{port}"

    async def signal(self, replica: int, process: Process, number: signal.Signals) -> None:
        process.send_signal(number)

    async def partition(self, replica: int) -> None:
        self._links[replica].cut()

    async def rejoin(self, replica: int, *, reset: bool) -> None:
        self._links[replica].heal(reset=reset)


def docker(*arguments: str) -> str:
    return subprocess.check_output(["docker", *arguments], text=True)


class Containers:
    """Containers on two networks with no way out. A partition takes a replica off Postgres's."""

    def __init__(
        self, image: str, postgres_image: str, logs: Path, cleanup: AsyncExitStack
    ) -> None:
        self._image, self._logs = image, logs
        # Its own stack, so that containers made later outlive the cluster that stops them.
        self._cleanup = cleanup.enter_context(ExitStack())
        self._name = f"fanhook-chaos-{uuid.uuid4().hex[:8]}"
        self._front, self._front_prefix = self._network("front")
        self._back, self._back_prefix = self._network("back")
        self.outside = f"{self._front_prefix}.1"
        self._replicas: dict[int, str] = {}
        login = {f"POSTGRES_{name}": "chaos" for name in ("USER", "PASSWORD", "DB")}
        self._postgres = self._create(postgres_image, self._back, f"{self._back_prefix}.2", login)

    def _network(self, role: str) -> tuple[str, str]:
        # Fixed addresses need a stated subnet, so let the engine pick a free one first.
        name = f"{self._name}-{role}"
        docker("network", "create", "--internal", name)
        subnet = json.loads(docker("network", "inspect", name))[0]["IPAM"]["Config"][0]["Subnet"]
        docker("network", "rm", name)
        docker("network", "create", "--internal", "--subnet", subnet, name)
        self._cleanup.callback(docker, "network", "rm", name)
        return name, subnet.rpartition(".")[0]

    def _create(self, image: str, network: str, address: str, settings: dict[str, str]) -> str:
        variables = (f"--env={name}={value}" for name, value in settings.items())
        container = docker(
            "create", "--network", network, "--ip", address, *variables, image
        ).strip()
        self._cleanup.callback(docker, "rm", "--force", "--volumes", container)
        return container

    async def launch_postgres(self) -> Process:
        return await launch(self._logs / "postgres.log", "docker", "start", "-a", self._postgres)

    async def crash_postgres(self, postgres: Process) -> None:
        await asyncio.to_thread(docker, "kill", self._postgres)

    async def launch_replica(self, replica: int, settings: dict[str, str]) -> tuple[Process, str]:
        address = f"{self._front_prefix}.{10 + replica}"
        if replica not in self._replicas:
            database = {"DATABASE_URL": f"postgres://chaos:chaos@{self._back_prefix}.2/chaos"}
            self._replicas[replica] = self._create(
                self._image, self._front, address, settings | database
            )
            await self.rejoin(replica, reset=False)
        log = self._logs / f"replica-{replica}.log"
        process = await launch(log, "docker", "start", "-a", self._replicas[replica])
        return process, f"http://{address}:8092"

    async def signal(self, replica: int, process: Process, number: signal.Signals) -> None:
        await asyncio.to_thread(docker, "kill", "--signal", number.name, self._replicas[replica])

    async def partition(self, replica: int) -> None:
        await asyncio.to_thread(
            docker, "network", "disconnect", self._back, self._replicas[replica]
        )

    async def rejoin(self, replica: int, *, reset: bool) -> None:
        # Under a new address its old connections are gone for good; under the same one they resume.
        address = f"{self._back_prefix}.{(20 if reset else 10) + replica}"
        connect = ["network", "connect", "--ip", address, self._back, self._replicas[replica]]
        await asyncio.to_thread(docker, *connect)
