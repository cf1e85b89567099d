"""What the checks share: running a tool, stating an expectation, and a live daemon and sink."""

import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import urllib3

from processes import exit_on_signals, free_port, service, wait_for

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
FANHOOK = Path(os.environ["FANHOOK_BIN"]).resolve()
OWNER = "alice"
SIGNING_SECRET = "whsec_" + secrets.token_hex(32)

exit_on_signals()


def expect(holds: object, claim: str, evidence: object = "") -> None:
    if not holds:
        sys.exit(f"FAILED  {claim}\n{evidence}")
    print(f"ok      {claim}", flush=True)


def attempt(*command: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run(*command: str | Path, **options: Any) -> str:
    result = attempt(*command, **options)
    if result.returncode != 0:
        sys.exit(f"FAILED  {' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def new_database() -> str:
    server, name = os.environ["TEST_DATABASE_URL"], f"check_{secrets.token_hex(4)}"
    run(ROOT / ".tools/postgres/psql", server, "--command", f"CREATE DATABASE {name}")
    return f"{server.rpartition('/')[0]}/{name}"


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings and the way to LocalStack, and nothing else of the caller's."""
    return {key: value for key, value in os.environ.items() if key.startswith("AWS_")} | {
        **settings
    }


@contextmanager
def fanhook(
    arguments: Callable[[int], list[str]], settings: Mapping[str, str], ready_path: str
) -> Iterator[str]:
    """Runs the binary on a free loopback port, and yields its URL."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        TemporaryDirectory() as folder,
        service(
            [FANHOOK, *arguments(port)],
            Path(folder, "fanhook.log"),
            lambda: urllib3.request("GET", url + ready_path, retries=False).status == 200,
            env=environment({**settings, "HOST": "127.0.0.1", "PORT": str(port)}),
            cwd=folder,
        ),
    ):
        yield url


@contextmanager
def daemon(settings: Mapping[str, str], *arguments: str) -> Iterator[str]:
    with fanhook(lambda _: [*arguments] or ["serve"], settings, "/ready") as url:
        yield url


@contextmanager
def sink() -> Iterator[str]:
    settings = {"SINK_SECRET": SIGNING_SECRET}
    with fanhook(lambda port: ["sink", "--port", str(port)], settings, "/health") as url:
        yield url


def call(api: str, path: str, token: str, body: object = None) -> Any:
    """Calls an owner's route, with POST when there is a body."""
    reply = urllib3.request(
        "GET" if body is None else "POST",
        f"{api}/api/v1/webhooks{path}",
        json=body,
        headers={"Authorization": f"Bearer {token}", "X-User-ID": OWNER},
    )
    if reply.status >= 300:
        sys.exit(f"FAILED  {path} answered {reply.status}: {reply.data.decode()}")
    return reply.json()


def subscribe(api: str, token: str, url: str) -> str:
    body = {"url": url, "eventTypes": ["*"], "secret": SIGNING_SECRET}
    return str(call(api, "/subscriptions", token, body)["id"])


def wait_for_webhook(receiver: str, event_id: str) -> bool:
    def arrived() -> bool:
        return any(
            (request["eventId"], request["respondedWith"]) == (event_id, 200)
            for request in urllib3.request("GET", f"{receiver}/received").json()["received"]
        )

    return wait_for(f"the webhook for {event_id}", arrived)


def hooks_file(receiver: str) -> str:
    return f"""version = 1
[[webhook]]
id = "everything"
url = "{receiver}/hook"
secret = "{SIGNING_SECRET}"
event_types = ["*"]
allow_private = true
"""
