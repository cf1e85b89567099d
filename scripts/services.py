"""Runs a command beside a throw-away Postgres and LocalStack. `with-services` starts this."""

import os
import pwd
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import urllib3

from processes import exit_on_signals, free_port, running, service

ROOT = Path(__file__).resolve().parent.parent


def as_unprivileged_owner(folder: Path) -> dict[str, Any]:
    """Postgres refuses to run as root, so root hands its files and processes to `nobody`."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def postgres() -> Iterator[str]:
    programs = (ROOT / ".tools/postgres").resolve()
    with TemporaryDirectory(prefix="fanhook-postgres-") as folder:
        state = Path(folder)
        options: dict[str, Any] = {"cwd": state, "env": {"LC_ALL": "C"}} | as_unprivileged_owner(
            state
        )

        initdb = ["--username=postgres", "--auth=trust", "--encoding=UTF8"]
        subprocess.run(
            [programs / "initdb", "--no-sync", *initdb, "data"],
            stdout=subprocess.DEVNULL,
            check=True,
            **options,
        )

        port = free_port()
        url = f"postgres://postgres@127.0.0.1:{port}/postgres"
        settings = [
            f"--port={port}",
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--max_connections=500",
            "--fsync=off",
            "--full_page_writes=off",
        ]
        with service(
            [programs / "postgres", "-D", "data", *settings],
            state / "Postgres.log",
            lambda: subprocess.call([programs / "pg_isready", "--quiet", "--dbname", url]) == 0,
            stop_with=signal.SIGQUIT,  # at once: its data is about to be deleted
            **options,
        ):
            yield url


def init_hooks_ran(url: str) -> bool:
    # `completed` is true even when a hook failed.
    hooks = urllib3.request("GET", f"{url}/_localstack/init/ready", retries=False).json()
    if any(hook["state"] == "ERROR" for hook in hooks["scripts"]):
        sys.exit("LocalStack's init hook failed")
    return bool(hooks["completed"])


@contextmanager
def localstack() -> Iterator[str]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    python = ROOT / ".tools/localstack/bin/python"
    with (
        TemporaryDirectory(prefix="fanhook-localstack-") as state,
        service(
            [python, ROOT / "localstack/serve.py", state, str(port)],
            Path(state, "LocalStack.log"),
            lambda: init_hooks_ran(url),
            stop_with=signal.SIGKILL,  # it keeps nothing, and a clean stop takes seconds
            cwd=state,
        ),
    ):
        yield url


def main(command: list[str]) -> int:
    exit_on_signals()
    with postgres() as database_url, localstack() as aws_url:
        # None of the user's own AWS settings may lead the command to a real account.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
        environment = inherited | {
            "TEST_DATABASE_URL": database_url,
            "TEST_PYTHON": sys.executable,
            "AWS_ENDPOINT_URL": aws_url,
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # Most tests spend their time waiting for a lease or a timeout.
        environment.setdefault("RUST_TEST_THREADS", "6")
        with running(command, env=environment) as process:
            status = process.wait()
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else "usage: scripts/with-services COMMAND...")
