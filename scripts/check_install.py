"""`make check-install`: installs fanhook both ways, and has each binary deliver an event."""

import secrets
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import urllib3

from processes import exit_on_signals, fanhook_service, wait_for
from scenario import check, step

ROOT = Path(__file__).resolve().parent.parent


def cargo(*arguments: str | Path) -> None:
    subprocess.run(["cargo", *arguments, "--locked", "--quiet"], check=True, cwd=ROOT)


def unpack_package(folder: Path) -> Path:
    cargo("package", "--no-verify", "--allow-dirty", "--target-dir", folder)
    subprocess.run(["tar", "-xf", next(folder.glob("package/*.crate"))], check=True, cwd=folder)
    return next(folder.glob("fanhook-*"))


def deliver_an_event(fanhook: str) -> None:
    secret = f"whsec_{secrets.token_hex()}"
    with (
        fanhook_service([fanhook, "sink"], "/health", {"SINK_SECRET": secret}) as sink,
        fanhook_service([fanhook, "serve", "--dev"], "/ready", {}) as api,
    ):
        for route, body in (
            ("subscriptions", {"url": f"{sink}/hook", "eventTypes": ["*"], "secret": secret}),
            ("events", {"type": "installed", "data": {}}),
        ):
            url = f"{api}/api/v1/webhooks/{route}"
            urllib3.request("POST", url, json=body, headers={"X-User-ID": "alice"})
        received = wait_for(
            "the delivery", lambda: urllib3.request("GET", f"{sink}/received").json()["received"]
        )
    check(
        "with no settings, from an empty folder, it delivers a signed event",
        [(each["eventType"], each["signatureVerified"]) for each in received],
        [("installed", True)],
    )


def install_and_try(target_dir: str, *source: str | Path) -> None:
    with TemporaryDirectory() as prefix, TemporaryDirectory() as empty, chdir(empty):
        # A debug build in the project's own target folder reuses its compiled dependencies.
        cargo("install", *source, "--root", prefix, "--debug", "--target-dir", target_dir)
        deliver_an_event(f"{prefix}/bin/fanhook")


def main(target_dir: str) -> None:
    exit_on_signals()
    step("cargo install, from a package made by cargo package")
    with TemporaryDirectory() as folder:
        install_and_try(target_dir, "--path", unpack_package(Path(folder)))
    step("cargo install, from a git URL")
    install_and_try(target_dir, "--git", ROOT.as_uri())


if __name__ == "__main__":
    main(sys.argv[1])
