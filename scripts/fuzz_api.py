"""Runs schemathesis against a daemon's own /openapi.json: fuzz_api.py BINARY [OPTION...]."""

import os
import secrets
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import urllib3

from processes import exit_on_signals, fanhook_service, wait_for

SCHEMATHESIS = Path(__file__).resolve().parent.parent / ".tools/fuzzer/bin/schemathesis"
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "unsupported_method",
]
TOKEN = secrets.token_hex()
HEADERS = {"Authorization": f"Bearer {TOKEN}", "X-User-ID": "alice"}


def make_dead_letters(url: str) -> None:
    """Empty lists would pass any schema. The daemon's own /health refuses a POST."""

    def call(method: str, path: str, body: object = None) -> Any:
        reply = urllib3.request(method, f"{url}/api/v1/webhooks{path}", json=body, headers=HEADERS)
        if reply.status >= 300:
            sys.exit(f"{method} {path} answered {reply.status}: {reply.data.decode()}")
        return reply.json()

    call("POST", "/subscriptions", {"url": f"{url}/health", "eventTypes": ["*"]})
    samples: list[object] = [None, 1, {}]
    call("POST", "/events", {"events": [{"type": "t", "data": data} for data in samples]})
    wait_for("the dead letters", lambda: call("GET", "/dead-letters")["count"] == 3)


def main(binary: str, options: list[str]) -> int:
    exit_on_signals()
    serve = [binary, "serve"]
    settings = {"DATABASE_URL": os.environ["TEST_DATABASE_URL"], "ADMIN_TOKEN": TOKEN}
    with fanhook_service(serve, "/ready", settings | {"ALLOWED_TARGETS": "127.0.0.1"}) as url:
        make_dead_letters(url)
    with (
        # With no dispatcher, no generated URL is ever resolved or dialled.
        fanhook_service(serve, "/ready", settings | {"DISPATCHER_ENABLED": "false"}) as url,
        TemporaryDirectory(prefix="fanhook-fuzz-") as folder,
    ):
        arguments = [f"--url={url}", f"--checks={','.join(CHECKS)}", "--max-examples=50"]
        arguments += [f"--header={name}:{value}" for name, value in HEADERS.items()]
        command = [str(SCHEMATHESIS), "run", f"{url}/openapi.json", *arguments, *options]
        return subprocess.call(command, cwd=folder)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
