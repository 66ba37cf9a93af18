"""What the tests of HTTP servers share."""

import json
import os
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Reply(NamedTuple):
    status: int
    body: Any
    location: str


def http(method: str, path: str, body: object = None) -> Reply:
    """Sends JSON to the server that `run-applications` has started. The reply is decoded if it is JSON too."""
    with closing(HTTPConnection("127.0.0.1", int(os.environ["COMPAT_HTTP_PORT"]), timeout=120)) as connection:
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read().decode()
        is_json = text and "json" in response.getheader("Content-Type", "")
        return Reply(response.status, json.loads(text) if is_json else text, response.getheader("Location", ""))


def eventually(probe: Callable[[], T], seconds: float = 30) -> T:
    """The first answer that is true, or else the last."""
    deadline = time.monotonic() + seconds
    while not (answer := probe()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return answer
