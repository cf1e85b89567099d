"""Starts background programs, waits for them to be ready, and always stops them."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn, TypeVar

import urllib3

T = TypeVar("T")

# Generous, because these pass only when something is broken or the machine is overloaded.
WAIT_SECONDS = 120
STOP_SECONDS = 30


def exit_on_signals() -> None:
    """Makes the first signal unwind every `with`, and keeps later ones from cutting that short."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def unwind(number: int, _frame: object) -> NoReturn:
        for each in signals:
            signal.signal(each, lambda *_: None)
        sys.exit(128 + number)

    for each in signals:
        signal.signal(each, unwind)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """Returns the probe's first true result. A failed connection means "not yet"."""
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(urllib3.exceptions.HTTPError):
            if result := probe():
                return result
        time.sleep(0.1)
    sys.exit(f"Gave up waiting for {what} after {WAIT_SECONDS} s")


@contextmanager
def running(
    command: Sequence[str | Path], stop_with: int = signal.SIGTERM, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.send_signal(stop_with)
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def service(
    command: Sequence[str | Path], log: Path, is_ready: Callable[[], bool], **options: Any
) -> Iterator[None]:
    """Runs a server for the length of the block, and shows its log if it fails to start."""
    # In its own session it misses the terminal's Ctrl-C, so servers stop in reverse order.
    options |= {"start_new_session": True, "stdin": subprocess.DEVNULL}
    with log.open("wb") as output, running(command, stdout=output, stderr=output, **options) as it:

        def started() -> bool:
            if it.poll() is not None:
                sys.exit(f"{log.stem} exited with status {it.returncode}")
            return is_ready()

        try:
            wait_for(log.stem, started)
        except SystemExit as stop:
            if isinstance(stop.code, str):
                print(log.read_text(errors="replace"), file=sys.stderr)
            raise
        yield


@contextmanager
def fanhook_service(
    command: list[str], health_path: str, settings: dict[str, str]
) -> Iterator[str]:
    """Runs `fanhook serve` or `fanhook sink` on a free port, and yields its URL."""
    port = str(free_port())
    url = f"http://127.0.0.1:{port}"
    # The daemon's settings are variables, so any others in the user's shell stay out.
    kept = {key: value for key, value in os.environ.items() if key.startswith(("AWS_", "PATH"))}
    with (
        TemporaryDirectory(prefix="fanhook-log-") as logs,
        service(
            [*command, "--port", port],
            Path(logs, f"fanhook {command[1]}.log"),
            lambda: urllib3.request("GET", url + health_path, retries=False).status == 200,
            env=kept | settings,
        ),
    ):
        yield url
