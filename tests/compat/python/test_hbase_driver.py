"""hbase-driver, which names no codec and so takes its cells inline."""

import itertools
import os

import pytest
from hbasedriver.client.client import Client
from hbasedriver.common.table_name import TableName
from hbasedriver.filter import PrefixFilter
from hbasedriver.operations.append import Append
from hbasedriver.operations.column_family_builder import ColumnFamilyDescriptorBuilder
from hbasedriver.operations.delete import Delete
from hbasedriver.operations.get import Get
from hbasedriver.operations.increment import CheckAndPut, Increment
from hbasedriver.operations.put import Put
from hbasedriver.operations.row_mutations import RowMutations
from hbasedriver.operations.scan import Scan

NAMES = (b"driver_%d_%d" % (os.getpid(), number) for number in itertools.count())


@pytest.fixture(scope="module")
def client():
    with Client({"hbase.zookeeper.quorum": os.environ["COMPAT_ZOOKEEPER"]}) as client:
        yield client


def create(client, split_keys=None):
    name = TableName.value_of(b"default", next(NAMES))
    client.get_admin().create_table(name, [ColumnFamilyDescriptorBuilder(b"f").set_max_versions(3).build()], split_keys)
    return name


@pytest.fixture
def table(client):
    name = create(client)
    return client.get_table(name.ns, name.tb)


def value(table, row, qualifier=b"q"):
    found = table.get(Get(row))
    return found and found.get(b"f", qualifier)


def test_put_get_and_delete_in_each_region(client):
    name = create(client, [b"m"])
    table = client.get_table(name.ns, name.tb)
    for row in (b"a", b"n", b"z\x00\xff"):
        assert table.put(Put(row).add_column(b"f", b"q", b"old", ts=1))
        assert table.put(Put(row).add_column(b"f", b"q", row, ts=2))
        assert value(table, row) == row
        assert table.exists(Get(row))
        assert table.delete(Delete(row))
        assert value(table, row) is None


def test_scans(table):
    rows = [b"%03d" % number for number in range(120)]
    with table.batch() as batch:
        for row in rows:
            batch.put(row, {b"f:q": row})

    def keys(scan):
        with table.scan(scan) as scanner:
            return [row.rowkey for row in scanner]

    # Without a start row the driver finds no region, on HBase either.
    assert keys(Scan(start_row=b"0")) == rows
    assert keys(Scan(start_row=b"010", end_row=b"020")) == rows[10:21]
    assert keys(Scan(start_row=b"0").set_filter(PrefixFilter(b"11"))) == rows[110:]


def test_atomic_changes(table):
    assert table.increment(Increment(b"r").add_column(b"f", b"n", 5)) == 5
    assert table.increment(Increment(b"r").add_column(b"f", b"n", -7)) == -2
    table.append(Append(b"r").add_column(b"f", b"q", b"a"))
    assert table.append(Append(b"r").add_column(b"f", b"q", b"b")).get(b"f", b"q") == b"ab"
    for expected, holds in ((b"a", False), (b"ab", True)):
        swap = CheckAndPut(b"r").set_check(b"f", b"q", expected).set_put(Put(b"r").add_column(b"f", b"q", b"c"))
        assert table.check_and_put(swap) == holds
    changes = RowMutations(b"r").add(Put(b"r").add_column(b"f", b"p", b"1")).add(Delete(b"r").add_column(b"f", b"n"))
    assert table.mutate_row(changes)
    assert (value(table, b"r"), value(table, b"r", b"p")) == (b"c", b"1")


def test_administration(client):
    admin, name = client.get_admin(), create(client)
    assert admin.table_exists(name)
    assert admin.is_table_enabled(name)
    assert "default" in admin.list_namespaces()
    assert [family.name for family in admin.describe_table(name).table_schema[0].column_families] == [b"f"]
    admin.disable_table(name)
    assert admin.is_table_disabled(name)
    admin.enable_table(name)
    assert admin.is_table_enabled(name)
