package clients;

import static clients.Support.F;
import static clients.Support.G;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.put;
import static clients.Support.text;
import static java.util.Arrays.asList;
import static java.util.stream.Collectors.toList;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.hadoop.hbase.KeyValue;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.BufferedMutatorParams;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.BeforeClass;
import org.junit.Test;

/** Calls with many rows, in three regions. Each test has rows with a suffix of its own. */
public class BatchTest extends Connected {
  private static Table table;

  @BeforeClass
  public static void createTable() throws IOException {
    table = newTable("c", "e");
  }

  @Test
  public void listsArePutReadAndDeleted() throws IOException {
    table.put(asList(put("e1", "5"), put("a1", "1"), put("c1", "3")));
    List<Get> gets = gets("e1", "b1", "a1", "c1");
    assertEquals(asList("f:q=5", "", "f:q=1", "f:q=3"), stored(gets));
    assertArrayEquals(new boolean[] {true, false, true, true}, Api.exist(table, gets));
    // Clients before 3.0 remove from the list what they have deleted.
    table.delete(new ArrayList<>(asList(new Delete(bytes("a1")), new Delete(bytes("e1")))));
    assertEquals(asList("", "", "", "f:q=3"), stored(gets));
  }

  @Test
  public void eachKindOfActionGetsItsResult() throws Exception {
    table.put(asList(put("a2", "read"), put("d2", "deleted"), put("e2", "x")));
    List<Row> actions = asList(
        new Get(bytes("a2")),
        put("b2", "put"),
        new Increment(bytes("c2")).addColumn(F, Q, 65),
        new Delete(bytes("d2")),
        new Append(bytes("e2")).add(new KeyValue(bytes("e2"), F, Q, bytes("y"))),
        new Get(bytes("f2")));
    Object[] results = new Object[actions.size()];
    table.batch(actions, results);
    String counter = "f:q=" + text(Bytes.toBytes(65L));
    assertEquals(asList("f:q=read", "", counter, "", "f:q=xy", ""), shown(results));
    assertEquals(asList("f:q=put", counter, "", "f:q=xy"), stored(gets("b2", "c2", "d2", "e2")));
  }

  @Test
  public void aFailingActionLeavesTheOthers() throws Exception {
    List<Row> actions = asList(put("a3", "1"), new Put(bytes("b3")).addColumn(bytes("missing"), Q, Q), put("e3", "5"));
    Object[] results = new Object[actions.size()];
    assertCause("NoSuchColumnFamilyException", assertThrows(IOException.class, () -> table.batch(actions, results)));
    assertTrue(Arrays.toString(results), results[0] instanceof Result && results[2] instanceof Result);
    assertCause("NoSuchColumnFamilyException", (Throwable) results[1]);
    assertEquals(asList("f:q=1", "", "f:q=5"), stored(gets("a3", "b3", "e3")));
  }

  @Test
  public void rowMutationsGoInABatch() throws Exception {
    assumeTrue("earlier clients refuse to send them", isAtLeast(1, 4));
    table.put(put("a4", "old"));
    Put put = new Put(bytes("a4")).addColumn(G, Q, bytes("new"));
    List<Row> actions = asList(Api.together(put, new Delete(bytes("a4")).addFamily(F)), put("b4", "put"));
    Object[] results = new Object[actions.size()];
    table.batch(actions, results);
    assertEquals(asList("", ""), shown(results));
    assertEquals(asList("g:q=new", "f:q=put"), stored(gets("a4", "b4")));
  }

  @Test
  public void aBufferedMutatorWritesEverything() throws IOException {
    List<String> rows = IntStream.range(0, 900).mapToObj(index -> "ace".charAt(index % 3) + "5-" + index).collect(toList());
    BufferedMutatorParams small = new BufferedMutatorParams(table.getName()).writeBufferSize(32 << 10);
    try (BufferedMutator mutator = connection.getBufferedMutator(small)) {
      for (String row : rows) {
        mutator.mutate(put(row, row));
      }
      mutator.flush();
      assertEquals(rows.stream().map(row -> "f:q=" + row).collect(toList()), stored(gets(rows.toArray(new String[0]))));
      mutator.mutate(new Delete(bytes(rows.get(0))));
    }
    assertFalse(table.exists(new Get(bytes(rows.get(0)))));
  }

  @Test
  public void aBufferedMutatorReportsAFailure() throws Exception {
    List<String> failed = Collections.synchronizedList(new ArrayList<>());
    BufferedMutatorParams listening = new BufferedMutatorParams(table.getName())
        .listener((failures, mutator) -> failed.add(text(failures.getRow(0).getRow())));
    try (BufferedMutator mutator = connection.getBufferedMutator(listening)) {
      mutator.mutate(asList(put("a6", "1"), new Put(bytes("b6")).addColumn(bytes("missing"), Q, Q)));
    }
    assertEquals(asList("b6"), failed);
    assertEquals(asList("f:q=1"), stored(gets("a6")));
  }

  private static List<Get> gets(String... rows) {
    return Arrays.stream(rows).map(row -> new Get(bytes(row))).collect(toList());
  }

  private static List<String> stored(List<Get> gets) throws IOException {
    return shown(table.get(gets));
  }

  private static List<String> shown(Object[] results) {
    return Arrays.stream(results).map(result -> cells((Result) result)).collect(toList());
  }
}
