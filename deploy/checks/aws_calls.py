"""LocalStack enforces no IAM policy, so this proxy records which permissions a program needs."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import urllib3

# An IAM action, and the name of the queue or topic that it is on.
Permission = tuple[str, str]


def permission_for(target: str | None, body: bytes) -> Permission:
    if target:
        request = json.loads(body)
        queue = request.get("QueueUrl", request.get("QueueName", "*")).rpartition("/")[2]
        return "sqs:" + target.removeprefix("AmazonSQS.").removesuffix("Batch"), queue
    form = dict(parse_qsl(body.decode()))
    return "sns:" + form["Action"], form.get("TopicArn", "*").rpartition(":")[2]


@contextmanager
def recorded_endpoint(needed: set[Permission]) -> Iterator[str]:
    """Yields an AWS_ENDPOINT_URL that leads to LocalStack and adds each call to `needed`."""

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            needed.add(permission_for(self.headers["X-Amz-Target"], body))
            reply = urllib3.request(
                "POST",
                os.environ["AWS_ENDPOINT_URL"],
                body=body,
                headers=dict(self.headers),
                timeout=60,
            )
            with suppress(ConnectionError):
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.send_header("Content-Length", str(len(reply.data)))
                self.end_headers()
                self.wfile.write(reply.data)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
