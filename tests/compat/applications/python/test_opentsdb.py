"""OpenTSDB, through its HTTP API."""

import json
import os
import subprocess
import time

import pytest
from support import eventually, http

# OpenTSDB has a row for each series and hour, and compacts only the rows of past hours.
HOUR = 1_700_000_000 // 3600 * 3600
HOSTS = {"web1": "east", "web2": "west", "db1": "east"}


def assign(metric: str) -> str:
    reply = http("POST", "/api/uid/assign", {"metric": [metric]})
    assert reply.status == 200, reply
    return str(reply.body["metric"][metric])


def put(metric: str, tags: dict[str, str], values: dict[int, float]) -> None:
    points = [{"metric": metric, "tags": tags, "timestamp": at, "value": value} for at, value in values.items()]
    reply = http("POST", "/api/put?sync&details", points)
    assert (reply.status, reply.body["success"]) == (200, len(points)), reply


def query(metric: str, *, delete: bool = False, **options: object) -> dict[str, dict[int, float]]:
    """Each host's points."""
    queries = [{"metric": metric, "aggregator": "none", **options}]
    reply = http(
        "POST", "/api/query", {"start": HOUR, "end": int(time.time()) + 3600, "delete": delete, "queries": queries}
    )
    assert reply.status == 200, reply
    return {line["tags"].get("host", ""): {int(at): value for at, value in line["dps"].items()} for line in reply.body}


def stored_cells(uid: str) -> list[int]:
    """How many cells each row of the metric has, as another client sees it."""
    command = [*json.loads(os.environ["COMPAT_STORED_CELLS"]), "tsdb", uid]
    return [int(line) for line in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()]


def tag_filter(kind: str, key: str, text: str) -> dict[str, object]:
    return {"type": kind, "tagk": key, "filter": text, "groupBy": True}


@pytest.fixture(scope="module")
def load() -> dict[str, dict[int, float]]:
    """The points of the metric `load`, over three hours."""
    assign("load")
    points = {host: {HOUR + 600 * n: number + n / 2 for n in range(18)} for number, host in enumerate(HOSTS)}
    for host, values in points.items():
        put("load", {"host": host, "zone": HOSTS[host]}, values)
    put("load", {"host": "web3"}, {HOUR: 7})
    return points | {"web3": {HOUR: 7}}


def test_assigns_each_name_one_uid() -> None:
    first, second = assign("uid.first"), assign("uid.second")
    assert int(second, 16) == int(first, 16) + 1
    again = http("POST", "/api/uid/assign", {"metric": ["uid.first"]})
    assert again.status == 400
    assert first in again.body["metric_errors"]["uid.first"]
    assert http("GET", "/api/dropcaches").status == 200
    assert http("GET", f"/api/uid/uidmeta?type=metric&uid={second}").body["name"] == "uid.second"


def test_reads_what_it_wrote(load: dict[str, dict[int, float]]) -> None:
    assert query("load") == load
    total = query("load", aggregator="sum", filters=[tag_filter("literal_or", "zone", "east")])
    assert total == {"": {at: value + load["db1"][at] for at, value in load["web1"].items()}}


@pytest.mark.parametrize(
    ("filters", "explicit", "hosts"),
    [
        ([("literal_or", "host", "web1|db1")], False, ["web1", "db1"]),
        ([("wildcard", "host", "web*")], False, ["web1", "web2", "web3"]),
        ([("regexp", "host", "^web[12]$"), ("literal_or", "zone", "east")], False, ["web1"]),
        ([("not_literal_or", "zone", "east")], False, ["web2"]),
        # With explicit tags it sends a FuzzyRowFilter.
        ([("wildcard", "host", "*")], True, ["web3"]),
        ([("wildcard", "host", "*"), ("literal_or", "zone", "east")], True, ["web1", "db1"]),
        ([("literal_or", "host", "web2|db1"), ("literal_or", "zone", "west")], True, ["web2"]),
    ],
)
def test_filters_by_tags(
    load: dict[str, dict[int, float]], filters: list[tuple[str, str, str]], explicit: bool, hosts: list[str]
) -> None:
    found = query("load", filters=[tag_filter(*parts) for parts in filters], explicitTags=explicit)
    assert found == {host: load[host] for host in hosts}


@pytest.mark.usefixtures("load")
def test_suggests_names() -> None:
    assert http("GET", "/api/suggest?type=metrics&q=lo").body == ["load"]
    assert http("GET", "/api/suggest?type=tagk").body == ["host", "zone"]
    assert http("GET", "/api/suggest?type=tagv&q=web&max=2").body == ["web1", "web2"]


def test_compacts_past_rows() -> None:
    """A query writes each past row that it has read back as one cell, and deletes the others."""
    uid = assign("compacted")
    points: dict[int, float] = {HOUR + 900 * n: n for n in range(8)}
    put("compacted", {"host": "web1"}, points)
    assert stored_cells(uid) == [4, 4]
    assert query("compacted") == {"web1": points}
    assert eventually(lambda: stored_cells(uid) == [1, 1])
    assert query("compacted") == {"web1": points}


def test_deletes_rows_that_it_has_not_compacted() -> None:
    """The query deletes each row, and in the same batch puts the compacted cell."""
    uid = assign("deleted")
    points: dict[int, float] = {HOUR + 900 * n: n for n in range(8)}
    for host in ["web1", "web2"]:
        put("deleted", {"host": host}, points)
    assert query("deleted", delete=True, filters=[tag_filter("literal_or", "host", "web1")]) == {"web1": points}
    assert eventually(lambda: stored_cells(uid) == [4, 4])
    assert query("deleted") == {"web2": points}
