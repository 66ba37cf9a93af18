package compat;

import static compat.Support.F;
import static compat.Support.G;
import static compat.Support.Q;
import static compat.Support.bytes;
import static compat.Support.cells;
import static compat.Support.put;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.util.List;
import java.util.Random;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.RetriesExhaustedWithDetailsException;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

public class BlockingDataTest extends BothWaysIn {
  private static final byte[] ROW = bytes("r\\x00\\xFF,");

  @Test
  public void versionsTimeRangesAndDeletes() throws Exception {
    Table table = createTable();
    for (long timestamp = 1; timestamp <= 4; timestamp++) {
      table.put(new Put(ROW, timestamp).addColumn(F, Q, bytes("v" + timestamp)).addColumn(G, null, bytes("g")));
    }
    Get all = new Get(ROW).readAllVersions();
    assertEquals(List.of("f:q=v4", "g:=g"), cells(table.get(new Get(ROW))));
    assertEquals(List.of("f:q=v4", "f:q=v3", "f:q=v2", "g:=g"), cells(table.get(all)));
    assertEquals(List.of("f:q=v3"), cells(table.get(new Get(ROW).addFamily(F).setTimeRange(2, 4))));
    table.delete(new Delete(ROW).addColumns(F, Q, 2).addFamily(G));
    table.delete(new Delete(ROW).addColumn(F, Q));
    assertEquals(List.of("f:q=v3"), cells(table.get(all)));
    assertTrue(table.exists(new Get(ROW)));
    table.delete(new Delete(ROW));
    assertFalse(table.exists(new Get(ROW)));
  }

  @Test
  public void aCellExpiresByItsOwnTimeToLive() throws Exception {
    Table table = createTable();
    long anHourAgo = System.currentTimeMillis() - 3_600_000;
    table.put(new Put(ROW, anHourAgo).addColumn(F, Q, bytes("expired")).setTTL(60_000));
    table.put(new Put(ROW, anHourAgo).addColumn(G, Q, bytes("live")).setTTL(36_000_000));
    assertEquals(List.of("g:q=live"), cells(table.get(new Get(ROW))));
  }

  @Test
  public void atomicOperations() throws Exception {
    Table table = createTable();
    assertEquals(5, table.incrementColumnValue(ROW, G, Q, 5));
    assertEquals(-2, table.incrementColumnValue(ROW, G, Q, -7));
    CheckAndMutate claim =
        CheckAndMutate.newBuilder(ROW).ifNotExists(F, Q).build(new Put(ROW).addColumn(F, Q, bytes("a")));
    assertTrue(table.checkAndMutate(claim).isSuccess());
    assertFalse(table.checkAndMutate(claim).isSuccess());
    assertEquals(List.of("f:q=ab"), cells(table.append(new Append(ROW).addColumn(F, Q, bytes("b")))));
    assertThrows(DoNotRetryIOException.class, () -> table.incrementColumnValue(ROW, F, Q, 1));

    RowMutations both = RowMutations.of(List.of(new Delete(ROW).addFamily(F), new Increment(ROW).addColumn(G, Q, 3)));
    assertEquals(1, Bytes.toLong(table.mutateRow(both).getValue(G, Q)));
    assertFalse(table.exists(new Get(ROW).addFamily(F)));
  }

  @Test
  public void aBatchAcrossRegionsAnswersEachActionInItsPlace() throws Exception {
    Table table = createTable("h", "p");
    table.put(List.of(put("a", "1"), put("z", "2")));
    List<Row> actions =
        List.of(
            new Get(bytes("z")),
            new Put(bytes("i")).addColumn(bytes("absent"), Q, Q),
            new Increment(bytes("q")).addColumn(F, Q, 7),
            new Delete(bytes("a")),
            put("j", "3"));
    Object[] results = new Object[actions.size()];
    assertThrows(RetriesExhaustedWithDetailsException.class, () -> table.batch(actions, results));
    assertEquals(List.of("f:q=2"), cells((Result) results[0]));
    assertTrue(String.valueOf(results[1]), results[1] instanceof NoSuchColumnFamilyException);
    assertEquals(7, Bytes.toLong(((Result) results[2]).value()));
    List<Get> gets = List.of(new Get(bytes("a")), new Get(bytes("j")), new Get(bytes("i")));
    assertArrayEquals(new boolean[] {false, true, false}, table.exists(gets));
  }

  @Test
  public void aBufferedMutatorAndALargeValue() throws Exception {
    Table table = createTable("5");
    byte[] large = new byte[5 << 20];
    new Random(1).nextBytes(large);
    try (BufferedMutator mutator = connection.getBufferedMutator(table.getName())) {
      for (int row = 0; row < 2000; row++) {
        mutator.mutate(put(Integer.toString(row), "v"));
      }
      mutator.mutate(new Put(ROW).addColumn(F, Q, large));
    }
    assertEquals(2001, Support.results(table, new Scan()).size());
    assertArrayEquals(large, table.get(new Get(ROW)).value());
  }

  @Test
  public void mistakesRaiseHBasesExceptions() throws Exception {
    Table table = createTable();
    assertThrows(NoSuchColumnFamilyException.class, () -> table.get(new Get(ROW).addFamily(bytes("absent"))));
    Table absent = connection.getTable(TableName.valueOf("absent"));
    assertThrows(TableNotFoundException.class, () -> absent.get(new Get(ROW)));
  }
}
