package compat;

import static compat.Support.F;
import static compat.Support.G;
import static compat.Support.Q;
import static compat.Support.bytes;
import static compat.Support.cells;
import static compat.Support.put;
import static compat.Support.rows;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.AsyncAdmin;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.AsyncTable;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;

public class AsyncClientTest extends BothWaysIn {
  private AsyncConnection async;
  private AsyncTable<?> table;

  @Before
  public void createTableAsynchronously() {
    async = ConnectionFactory.createAsyncConnection(wayIn.configuration()).join();
    TableDescriptor descriptor = Support.descriptor(Support.unique("async"));
    async.getAdmin().createTable(descriptor, Support.keys("150", "250")).join();
    table = async.getTable(descriptor.getTableName());
  }

  @After
  public void closeAsyncConnection() throws IOException {
    async.close();
  }

  @Test
  public void writesReadsAndScans() {
    List<String> keys = IntStream.range(100, 300).mapToObj(Integer::toString).toList();
    table.putAll(keys.stream().map(key -> put(key, "v" + key)).toList()).join();
    assertEquals(keys, rows(table.scanAll(new Scan().setCaching(7)).join()));
    assertEquals(keys, rows(table.getAll(keys.stream().map(key -> new Get(bytes(key))).toList()).join()));
    Scan backwards = new Scan().setReversed(true).withStartRow(bytes("251")).setLimit(3);
    assertEquals(List.of("251", "250", "249"), rows(table.scanAll(backwards).join()));

    byte[] row = bytes("150");
    assertEquals(List.of("f:q=v150"), cells(table.get(new Get(row)).join()));
    CheckAndMutate remove = CheckAndMutate.newBuilder(row).ifEquals(F, Q, bytes("v150")).build(new Delete(row));
    assertTrue(table.checkAndMutate(remove).join().isSuccess());
    assertFalse(table.exists(new Get(row)).join());
  }

  @Test
  public void concurrentIncrementsEachSeeTheirOwnTotal() {
    List<CompletableFuture<Long>> totals =
        IntStream.range(0, 200).mapToObj(call -> table.incrementColumnValue(Q, G, Q, 1)).toList();
    List<Long> expected = LongStream.rangeClosed(1, 200).boxed().toList();
    assertEquals(expected, totals.stream().map(CompletableFuture::join).sorted().toList());
  }

  @Test
  public void administration() throws Exception {
    AsyncAdmin asyncAdmin = async.getAdmin();
    TableName name = table.getName();
    table.putAll(List.of(put("260", "v"), put("290", "v"))).join();
    asyncAdmin.addColumnFamily(name, ColumnFamilyDescriptorBuilder.of("h")).join();
    assertEquals(3, asyncAdmin.getDescriptor(name).join().getColumnFamilyCount());
    asyncAdmin.flush(name).join();
    asyncAdmin.split(name, bytes("280")).join();
    Support.waitUntil("the region split", () -> asyncAdmin.getRegions(name).join().size() == 4);
    assertEquals(List.of("260", "290"), rows(table.scanAll(new Scan()).join()));
    asyncAdmin.disableTable(name).join();
    asyncAdmin.deleteTable(name).join();
    assertFalse(asyncAdmin.tableExists(name).join());
  }

  @Test
  public void mistakesRaiseHBasesExceptions() {
    assertEquals(NoSuchColumnFamilyException.class, failure(table.get(new Get(Q).addFamily(bytes("absent")))));
    assertEquals(TableNotFoundException.class, failure(async.getTable(TableName.valueOf("absent")).get(new Get(Q))));
  }

  private static Class<?> failure(CompletableFuture<?> call) {
    return assertThrows(CompletionException.class, call::join).getCause().getClass();
  }
}
