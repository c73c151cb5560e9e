"""The cluster's API as an admin, through the socket of the lab's `kubectl proxy`."""

import http.client
import json
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class Api:
    def __init__(self, run: Path) -> None:
        self.run = run

    def request(self, method: str, path: str, body: Json | None = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(self.run / "api.sock"))
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
        return connection.getresponse()

    def get(self, path: str) -> Json:
        answer: Json = json.load(self.request("GET", path))
        return answer

    def patch(self, path: str, body: Json) -> None:
        """Tries until the server gives a final answer."""
        while True:
            try:
                if self.request("PATCH", path, body).status < 429:
                    return
            except (OSError, http.client.HTTPException):
                pass
            time.sleep(0.2)

    def watch(self, path: str) -> Iterator[Json]:
        """Every object of a list, and then each again as it changes, for ever."""
        # With no version the server first waits for its cache to reach etcd's revision. An etcd before 3.4.31 does
        # not tell it that, so such a watch fails for as long as nothing of its kind changes.
        query = f"{'&' if '?' in path else '?'}watch=1&resourceVersion=0"
        while True:
            try:
                for line in self.request("GET", path + query):
                    event = json.loads(line)
                    if event.get("type") in ("ADDED", "MODIFIED"):
                        yield event["object"]
            except (OSError, ValueError, http.client.HTTPException):
                pass
            time.sleep(0.2)

    def log(self, node: str, event: str, subject: str) -> None:
        """Adds a line to the storage log."""
        with open(self.run / "disks/.log", "a") as file:
            file.write(f"{time.time():.6f} {node} {event} {subject}\n")
