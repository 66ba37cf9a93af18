"""happybase, and through its Thrift client the methods that it has no wrapper for."""

import itertools
import os
import struct

import happybase
import pytest
from Hbase_thrift import AlreadyExists, BatchMutation, IllegalArgument, Mutation, TAppend, TIncrement
from Hbase_thrift import IOError as HBaseError

PORT = int(os.environ["COMPAT_THRIFT_PORT"])
only_rangebase = pytest.mark.skipif(bool(os.environ.get("COMPAT_ON_HBASE")), reason="HBase differs")
NAMES = (f"happy_{os.getpid()}_{number}" for number in itertools.count())


def connect(**options):
    return happybase.Connection("127.0.0.1", PORT, timeout=120_000, **options)


@pytest.fixture
def connection():
    connection = connect()
    yield connection
    connection.close()


@pytest.fixture
def table(connection):
    name = next(NAMES).encode()
    connection.create_table(name, {"f": {}, "g": {"max_versions": 1}})
    return connection.table(name)


@pytest.fixture(scope="module")
def letters():
    """Rows a to e, each with f:1 at time 10, and f:2 and g:3 at time 20."""
    connection, name = connect(), next(NAMES).encode()
    connection.create_table(name, {"f": {}, "g": {}})
    table = connection.table(name)
    for row in (b"a", b"b", b"c", b"d", b"e"):
        table.put(row, {b"f:1": row}, timestamp=10)
        table.put(row, {b"f:2": b"two", b"g:3": b"three"}, timestamp=20)
    yield table
    connection.close()


def keys(rows):
    return b"".join(key for key, _ in rows)


@only_rangebase
@pytest.mark.parametrize("transport", ["buffered", "framed"])
@pytest.mark.parametrize("protocol", ["binary", "compact"])
def test_one_port_speaks_every_transport_and_protocol(table, transport, protocol):
    other = connect(transport=transport, protocol=protocol).table(table.name)
    row = {b"f:\x00\xff": bytes(range(256)) * 1000, b"g:": b""}
    other.put(b"\xff\x00", row)
    assert other.counter_inc(b"n", b"f:n", -(2**40)) == -(2**40)
    assert list(other.scan(reverse=True, sorted_columns=True, limit=1)) == [(b"\xff\x00", row)]
    assert other.families()[b"f"]["in_memory"] is False
    with pytest.raises(HBaseError, match="NoSuchColumnFamilyException"):
        other.row(b"r", [b"absent"])


def test_a_tables_life(connection):
    name = next(NAMES).encode()
    settings = {"max_versions": 5, "time_to_live": 3600, "compression": "GZ", "bloom_filter_type": "ROWCOL"}
    connection.create_table(name, {"f": settings, "g": {}})
    families = connection.table(name).families()
    assert [families[b"f"][key] for key in settings] == [5, 3600, b"GZ", b"ROWCOL"]
    assert [families[b"g"][key] for key in settings] == [3, 2**31 - 1, b"NONE", b"NONE"]
    [region] = connection.table(name).regions()
    assert (region["start_key"], region["end_key"]) == (b"", b"")
    assert region["name"].startswith(name + b",,")
    with pytest.raises(AlreadyExists):
        connection.create_table(name, {"f": {}})
    connection.compact_table(name, major=True)
    with pytest.raises(HBaseError, match="TableNotDisabledException"):
        connection.delete_table(name)
    connection.disable_table(name)
    assert not connection.is_table_enabled(name)
    with pytest.raises(HBaseError, match="TableNotEnabledException"):
        connection.table(name).row(b"r")
    connection.enable_table(name)
    assert connection.table(name).row(b"r") == {}
    assert name in connection.tables()
    connection.delete_table(name, disable=True)
    assert name not in connection.tables()
    with pytest.raises(HBaseError, match="TableNotFoundException"):
        connection.table(name).row(b"r")


def test_versions_and_timestamps(table):
    for time in (1, 2, 3, 4):
        table.put(b"r", {b"f:q": b"%d" % time}, timestamp=time)
    assert table.cells(b"r", b"f:q") == [b"4", b"3", b"2"]
    assert table.cells(b"r", b"f:q", versions=1, timestamp=4, include_timestamp=True) == [(b"3", 3)]
    assert table.row(b"r", timestamp=3) == {b"f:q": b"2"}
    table.delete(b"r", [b"f:q"], timestamp=3)
    assert table.cells(b"r", b"f:q") == [b"4"]


def test_rows_come_in_the_order_asked_without_the_missing(letters):
    assert letters.rows([b"c", b"x", b"a"], [b"f:1"]) == [(b"c", {b"f:1": b"c"}), (b"a", {b"f:1": b"a"})]
    assert letters.rows([b"b"], timestamp=20) == [(b"b", {b"f:1": b"b"})]
    assert list(letters.row(b"a", [b"g", b"f:2"])) == [b"f:2", b"g:3"]
    assert list(letters.row(b"a", [b"f", b"f:2"])) == [b"f:2"]
    assert letters.row(b"a", [b"f:"]) == {}


def test_a_batch_puts_and_then_deletes(table):
    table.put(b"gone", {b"f:a": b"1", b"g:a": b"1"}, wal=False)
    with table.batch() as batch:
        batch.delete(b"r", [b"f:a", b"g"])
        batch.put(b"r", {b"f:a": b"1", b"f:b": b"2", b"g:c": b"3"})
        batch.delete(b"gone")
    assert list(table.scan()) == [(b"r", {b"f:b": b"2"})]


def test_counters(table):
    assert table.counter_get(b"r", b"f:n") == 0
    assert table.counter_inc(b"r", b"f:n", 5) == 5
    table.counter_set(b"r", b"f:n", 2**63 - 1)
    assert table.counter_inc(b"r", b"f:n") == -(2**63)
    table.put(b"r", {b"f:text": b"abc"})
    with pytest.raises(HBaseError, match="DoNotRetryIOException"):
        table.counter_inc(b"r", b"f:text")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, b"abcde"),
        ({"row_start": b"b", "row_stop": b"d"}, b"bc"),
        ({"row_start": b"b", "row_stop": b"b"}, b"b"),
        ({"row_start": b"d", "row_stop": b"b"}, b""),
        ({"row_start": b"d", "row_stop": b"b", "reverse": True}, b"dc"),
        ({"reverse": True, "limit": 2}, b"ed"),
        ({"row_prefix": b"c"}, b"c"),
        ({"timestamp": 10}, b""),
        ({"row_stop": b"c", "scan_batching": 2}, b"aabb"),
        ({"filter": "SingleColumnValueFilter('f', '1', >, 'binary:c')"}, b"de"),
        ({"filter": "PrefixFilter('a') OR (RowFilter(=, 'regexstring:[de]') AND KeyOnlyFilter())"}, b"ade"),
        ({"filter": "SKIP ValueFilter(!=, 'substring:B')"}, b"acde"),
        ({"filter": "WHILE RowFilter(!=, 'binary:c')"}, b"ab"),
        ({"filter": "PageFilter(3)", "batch_size": 1}, b"abc"),
    ],
    ids=repr,
)
def test_scan(letters, options, expected):
    assert keys(letters.scan(**options)) == expected


def test_a_scan_of_many_pages_and_a_row_wider_than_one(table):
    wide = {b"f:%04d" % number: b"v" * 1000 for number in range(3000)}
    table.put(b"wide", wide)
    with table.batch(batch_size=500) as batch:
        for number in range(1500):
            batch.put(b"%04d" % number, {b"g:q": b"v"})
    *narrow, last = table.scan(batch_size=700)
    assert [key for key, _ in narrow] == [b"%04d" % number for number in range(1500)]
    assert last == (b"wide", wide)


def test_the_items_of_one_row_in_a_batch(table):
    changes = [(True, b"f:a", b""), (False, b"f:b", b"1"), (False, b"f:b", b"2"), (False, b"f:a", b"3")]
    items = [BatchMutation(b"r", [Mutation(*change)]) for change in changes]
    table.connection.client.mutateRows(table.name, items, {})
    assert table.row(b"r") == {b"f:b": b"2"}


def test_filter_strings_have_no_escapes_and_java_patterns(table):
    values = [b"A", rb"\x41", "un été".encode(), b"\xe9", "fété中".encode()]
    for key, value in zip(b"abcde", values, strict=True):
        table.put(bytes([key]), {b"f:q": value})
    expected = {
        rb"=, 'binary:\x41'": b"b",
        b"= 'binary:\xe9',": b"d",
        rb"=, 'regexstring:\x41'": b"a",
        rb"=, 'regexstring:\Q\x41\E'": b"b",
        rb"=, 'regexstring:\xe9'": b"ce",
        rb"=, 'regexstring:\b\xe9'": b"c",
        rb"=, 'regexstring:\p{InCJK_Unified_Ideographs}'": b"e",
    }
    assert {test: keys(table.scan(filter=b"ValueFilter(%s)" % test)) for test in expected} == expected


def test_the_older_scanner_calls(letters, connection):
    client = connection.client

    def drain(scanner):
        found = client.scannerGet(scanner) + letters.connection.client.scannerGetList(scanner, 100)
        client.scannerClose(scanner)
        with pytest.raises(IllegalArgument, match="scanner ID is invalid"):
            client.scannerGet(scanner)
        return [(row.row, len(row.columns)) for row in found]

    assert drain(client.scannerOpen(letters.name, b"d", [b"f"], {})) == [(b"d", 2), (b"e", 2)]
    assert drain(client.scannerOpenTs(letters.name, b"e", [], 20, {})) == [(b"e", 1)]
    assert drain(client.scannerOpenWithStop(letters.name, b"", b"b", None, {})) == [(b"a", 3)]
    assert drain(client.scannerOpenWithStopTs(letters.name, b"b", b"c", None, 11, {})) == [(b"b", 1)]
    assert drain(client.scannerOpenWithPrefix(letters.name, b"c", [b"g:3"], {})) == [(b"c", 1)]


def test_the_calls_that_happybase_does_not_wrap(table):
    client, name = table.connection.client, table.name
    client.mutateRowTs(name, b"r", [Mutation(column=b"f:a", value=b"1"), Mutation(column=b"g:b", value=b"2")], 5, {})
    assert [(cell.value, cell.timestamp) for cell in client.get(name, b"r", b"f:a", {})] == [(b"1", 5)]
    assert client.getRowTs(name, b"r", 5, {}) == []
    assert [cell.value for cell in client.append(TAppend(name, b"r", [b"g:b", b"f:a"], [b"y", b"x"]))] == [b"1x", b"2y"]
    assert not client.checkAndPut(name, b"r", b"f:a", b"1", Mutation(column=b"f:c", value=b"no"), {})
    assert client.checkAndPut(name, b"r", b"f:c", None, Mutation(column=b"f:c", value=b"yes"), {})
    client.deleteAll(name, b"r", b"g", {})
    client.deleteAllTs(name, b"r", b"f:a", 4, {})
    client.deleteAllRowTs(name, b"r", 4, {})
    assert table.row(b"r") == {b"f:a": b"1x", b"f:c": b"yes"}
    client.deleteAllRow(name, b"r", {})
    client.increment(TIncrement(name, b"n", b"f:n", 2))
    client.incrementRows([TIncrement(name, b"n", b"f:n", 3)] * 2)
    assert [row.row for row in client.getRows(name, [b"r", b"n"], {})] == [b"n"]
    assert table.counter_get(b"n", b"f:n") == 8
    assert client.getRegionInfo(name + b",r,99999999999999").name == table.regions()[0]["name"]
    expired = {b"_ttl": struct.pack(">q", 1000)}
    client.mutateRowsTs(name, [BatchMutation(b"old", [Mutation(column=b"f:q", value=b"v")])], 5, expired)
    assert client.getRow(name, b"old", {}) == []


@only_rangebase
def test_refusals_name_their_cause_and_write_nothing(table):
    with pytest.raises(HBaseError, match="NoSuchFilter"):
        list(table.scan(filter="NoSuchFilter('x')"))
    with pytest.raises(IllegalArgument, match="cell visibility"):
        table.connection.client.mutateRow(table.name, b"r", [Mutation(column=b"f:q")], {b"VISIBILITY": b"secret"})
    with pytest.raises(IllegalArgument, match="FAMILY:QUALIFIER"):
        table.put(b"r", {b"f:q": b"v", b"g": b"v"})
    with pytest.raises(IllegalArgument, match="the limit is 32767"), table.batch() as batch:
        batch.put(b"r", {b"f:q": b"v"})
        batch.put(b"r" * 40_000, {b"f:q": b"v"})
    assert list(table.scan()) == []


@only_rangebase
def test_a_scan_that_meets_a_limit_says_which(table):
    table.put(b"r", {b"f:q": b"v"})
    with pytest.raises((HBaseError, IllegalArgument), match="once compiled"):
        list(table.scan(filter=rb"ValueFilter(=, 'regexstring:\p{L}{1000}')"))


# These come last, as HBase's gateway closes the connection of `letters` after an idle minute.
def test_a_batch_of_very_many_puts(table):
    names = [b"%06d" % number for number in range(110_000)]
    with table.batch() as batch:
        for name in names:
            batch.put(name, {b"f:q": b"v"})
    assert [key for key, _ in table.rows([b"absent", *names])] == names


def test_a_batch_and_replies_of_70_megabytes(table):
    rows = [(b"%02d" % number, {b"f:q": bytes([number]) * 1_000_000}) for number in range(70)]
    with table.batch() as batch:
        for key, data in rows:
            batch.put(key, data)
    assert table.rows([key for key, _ in rows]) == rows
    # Older releases of happybase take a short page for the last.
    client = table.connection.client
    scanner = client.scannerOpen(table.name, b"", [], {})
    assert [len(client.scannerGetList(scanner, 69)) for _ in range(3)] == [69, 1, 0]
