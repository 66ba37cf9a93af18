"""HBase's REST gateway."""

import base64
import json
from urllib.parse import urlsplit

import pytest
from support import Reply, eventually, http


def encoded(value: str | bytes) -> str:
    return base64.b64encode(value.encode() if isinstance(value, str) else value).decode()


def row(key: str, *values: str) -> dict[str, object]:
    return {"key": encoded(key), "Cell": [{"column": encoded("f:q"), "$": encoded(value)} for value in values]}


def cells(reply: Reply) -> list[tuple[bytes, bytes]]:
    """Each cell's row key and value."""
    assert reply.status == 200, reply
    return [(base64.b64decode(r["key"]), base64.b64decode(cell["$"])) for r in reply.body["Row"] for cell in r["Cell"]]


@pytest.fixture
def table(request: pytest.FixtureRequest) -> str:
    """The path of a table with the rows a, b and c."""
    path = f"/{request.node.name}"
    assert http("PUT", f"{path}/schema", {"ColumnSchema": [{"name": "f", "VERSIONS": "3"}]}).status == 201
    assert http("PUT", f"{path}/rows", {"Row": [row("a", "red"), row("b", "blue"), row("c", "red")]}).status == 200
    return path


def test_schema(table: str) -> None:
    assert {"name": table[1:]} in http("GET", "/").body["table"]
    assert http("POST", f"{table}/schema", {"ColumnSchema": [{"name": "g", "TTL": "60"}]}).status == 200
    f, g = http("GET", f"{table}/schema").body["ColumnSchema"]
    assert (f["name"], f["VERSIONS"], g["name"], g["TTL"]) == ("f", "3", "g", "60")
    assert http("DELETE", f"{table}/schema").status == 200
    assert http("GET", f"{table}/exists").status == 404


def test_namespaces() -> None:
    assert http("POST", "/namespaces/space", {"properties": {"owner": "me"}}).status == 201
    assert "space" in http("GET", "/namespaces").body["Namespace"]
    assert http("GET", "/namespaces/space").body == {"properties": {"owner": "me"}}
    assert http("DELETE", "/namespaces/space").status == 200
    assert "space" not in http("GET", "/namespaces").body["Namespace"]


def test_put_get_and_delete(table: str) -> None:
    older = {"key": encoded("a"), "Cell": [{"column": encoded("f:q"), "timestamp": 5, "$": encoded("old")}]}
    assert http("PUT", f"{table}/a", {"Row": [older]}).status == 200
    assert cells(http("GET", f"{table}/a/f:q?v=2")) == [(b"a", b"red"), (b"a", b"old")]
    assert cells(http("GET", f"{table}/multiget?row=b&row=none&row=c")) == [(b"b", b"blue"), (b"c", b"red")]
    assert http("DELETE", f"{table}/a/f:q").status == 200
    assert http("DELETE", f"{table}/b").status == 200
    assert http("GET", f"{table}/a").status == 404
    assert cells(http("GET", f"{table}/*")) == [(b"c", b"red")]


def test_scan_with_a_filter(table: str) -> None:
    test = {"type": "ValueFilter", "op": "EQUAL", "comparator": {"type": "BinaryComparator", "value": encoded("red")}}
    opened = http("PUT", f"{table}/scanner", {"batch": 1, "filter": json.dumps(test)})
    assert opened.status == 201
    scanner = urlsplit(opened.location).path
    assert [cells(http("GET", scanner)) for _ in range(2)] == [[(b"a", b"red")], [(b"c", b"red")]]
    assert http("GET", scanner).status == 204
    assert http("DELETE", scanner).status == 200
    assert cells(http("GET", f"{table}/*?filter=ValueFilter(%3D,'substring:lu')")) == [(b"b", b"blue")]


def test_check_and_put(table: str) -> None:
    # The last cell is the one that is expected.
    assert http("PUT", f"{table}/a?check=put", {"Row": [row("a", "green", "blue")]}).status == 304
    assert cells(http("GET", f"{table}/a")) == [(b"a", b"red")]
    assert http("PUT", f"{table}/a?check=put", {"Row": [row("a", "green", "red")]}).status == 200
    assert cells(http("GET", f"{table}/a")) == [(b"a", b"green")]


def test_increment_and_append(table: str) -> None:
    for _ in range(2):
        assert http("PUT", f"{table}/n?check=increment", {"Row": [row("n", "21")]}).status == 200
    assert cells(http("GET", f"{table}/n")) == [(b"n", (42).to_bytes(8))]
    assert http("PUT", f"{table}/a?check=append", {"Row": [row("a", "dish")]}).status == 200
    assert cells(http("GET", f"{table}/a")) == [(b"a", b"reddish")]


def test_cluster_status(table: str) -> None:
    assert "2." in str(http("GET", "/version/cluster").body)
    (region,) = http("GET", f"{table}/regions").body["Region"]

    def servers_of_the_region() -> list[str]:
        status = http("GET", "/status/cluster")
        assert status.status == 200, status
        assert status.body["DeadNodes"] == []
        nodes = status.body["LiveNodes"]
        return [node["name"] for node in nodes for held in node["Region"] if held["name"] == encoded(region["name"])]

    assert eventually(servers_of_the_region) == [region["location"]]
