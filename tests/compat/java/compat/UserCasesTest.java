package compat;

import static compat.Support.F;
import static compat.Support.G;
import static compat.Support.Q;
import static compat.Support.bytes;
import static compat.Support.cells;
import static compat.Support.put;
import static compat.Support.results;
import static compat.Support.rows;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellBuilderFactory;
import org.apache.hadoop.hbase.CellBuilderType;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.RetriesExhaustedWithDetailsException;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.KeyOnlyFilter;
import org.apache.hadoop.hbase.filter.RegexStringComparator;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

/** The corners of HBase's behaviour on which real programs have come to rely. */
public class UserCasesTest extends OneWayIn {
  @Test
  public void aDeleteHidesThePutsThatFollowItInItsBatch() throws Exception {
    Table table = createTable();
    table.put(List.of(put("row", "old"), put("column", "old"), put("newest", "old")));
    long future = System.currentTimeMillis() + 3_600_000;
    batch(
        table,
        new Delete(bytes("row")),
        put("row", "new"),
        new Delete(bytes("column")).addColumns(F, Q),
        put("column", "new").addColumn(G, Q, bytes("beside")),
        new Delete(bytes("future")),
        new Put(bytes("future")).addColumn(F, Q, future, bytes("kept")),
        new Delete(bytes("newest")).addColumn(F, Q).addFamily(G),
        put("newest", "new").addColumn(G, Q, bytes("hidden")),
        new Put(bytes("marker")).add(cell("marker", F, Cell.Type.DeleteColumn)),
        put("marker", "hidden"));
    List<Result> left = results(table, new Scan().readAllVersions());
    assertEquals(List.of("column", "future", "newest"), rows(left));
    assertEquals(
        List.of(List.of("g:q=beside"), List.of("f:q=kept"), List.of("f:q=new")),
        left.stream().map(Support::cells).toList());
  }

  @Test
  public void putsOnOneRowFailOneByOne() throws Exception {
    Table table = createTable();
    List<Put> puts = List.of(put("r", "1"), new Put(bytes("r")).addColumn(bytes("absent"), Q, Q), put("r", "2"));
    assertEquals(1, assertThrows(RetriesExhaustedWithDetailsException.class, () -> table.put(puts)).getNumExceptions());
    assertEquals(List.of("f:q=2"), cells(table.get(new Get(bytes("r")))));
  }

  @Test
  public void aDeleteThatIsRefusedBeforeAPutDeletesNothing() throws Exception {
    Table table = createTable();
    table.put(put("q", "v"));
    Row[] actions = {new Delete(Q).addColumn(F, Q).addFamily(bytes("absent")), new Put(Q).addColumn(G, Q, Q)};
    assertThrows(RetriesExhaustedWithDetailsException.class, () -> batch(table, actions));
    assertEquals(List.of("f:q=v", "g:q=q"), cells(table.get(new Get(Q))));
  }

  @Test
  public void aPutMayHoldDeletesAndADeleteAPut() throws Exception {
    Table table = createTable();
    table.put(List.of(put("alone", "v"), put("batched", "v"), put("family", "v"), put("inverse", "v")));
    table.put(new Put(bytes("alone")).add(cell("alone", F, Cell.Type.DeleteColumn)).addColumn(G, Q, Q));
    batch(
        table,
        new Put(bytes("batched")).add(cell("batched", F, Cell.Type.DeleteColumn)).addColumn(G, Q, Q),
        new Put(bytes("family")).add(cell("family", F, Cell.Type.DeleteFamily)).addColumn(G, Q, Q),
        new Delete(bytes("inverse")).addFamily(F).add(cell("inverse", G, Cell.Type.Put)));
    List<List<String>> left = results(table, new Scan()).stream().map(Support::cells).toList();
    assertEquals(List.of(List.of("g:q=q"), List.of("g:q=q"), List.of("g:q=q"), List.of("g:q=")), left);
  }

  @Test
  public void ofTwoChangesOfOneColumnTheLastCounts() throws Exception {
    Table table = createTable();
    for (long expected : new long[] {5, 10}) {
      table.increment(new Increment(Q).addColumn(F, Q, 1).addColumn(F, Q, 5));
      assertEquals(expected, Bytes.toLong(table.get(new Get(Q)).getValue(F, Q)));
    }
    table.append(new Append(Q).addColumn(G, Q, bytes("a")).addColumn(G, Q, bytes("b")));
    assertEquals(List.of("g:q=b"), cells(table.get(new Get(Q).addFamily(G))));
  }

  @Test
  public void aChangeThatWantsNoCellsBackGetsAnEmptyResult() throws Exception {
    Table table = createTable();
    assertTrue(table.append(new Append(Q).addColumn(F, Q, Q).setReturnResults(false)).isEmpty());
    assertTrue(table.increment(new Increment(Q).addColumn(G, Q, 1).setReturnResults(false)).isEmpty());
    assertEquals(2, table.get(new Get(Q)).size());
  }

  @Test
  public void aNewCounterTakesTheTimestampThatItIsGiven() throws Exception {
    Table table = createTable();
    Increment increment = new Increment(Q).setTimestamp(999).addColumn(F, Q, 1);
    assertEquals(999, table.increment(increment).rawCells()[0].getTimestamp());
    assertTrue(table.increment(increment).rawCells()[0].getTimestamp() > 1000);
  }

  @Test
  public void asynchronousScansThatPauseAtEveryRegionsEndAllEnd() throws Exception {
    String[] starts = IntStream.range(11, 40).mapToObj(String::valueOf).toArray(String[]::new);
    Table table = createTable(starts);
    table.put(IntStream.range(20, 80).mapToObj(half -> put(half / 2 + "-" + half, "v")).toList());
    ExecutorService threads = Executors.newFixedThreadPool(4);
    try (AsyncConnection async = ConnectionFactory.createAsyncConnection(WayIn.ZOOKEEPER.configuration()).get()) {
      Callable<Integer> scan = () -> {
        int count = 0;
        try (ResultScanner scanner = async.getTable(table.getName()).getScanner(new Scan().setMaxResultSize(1))) {
          while (scanner.next() != null) {
            count++;
          }
        }
        return count;
      };
      for (Future<Integer> counted : threads.invokeAll(Collections.nCopies(200, scan))) {
        assertEquals(60, (int) counted.get());
      }
    } finally {
      threads.shutdownNow();
    }
  }

  @Test
  public void partialResultsEndAtTheSizeLimit() throws Exception {
    Table table = createTable();
    table.put(put("r", "v").addColumn(F, bytes("s"), Q).addColumn(G, Q, Q));
    List<Result> parts = results(table, new Scan().setAllowPartialResults(true).setMaxResultSize(1));
    assertEquals(List.of(1, 1, 1), parts.stream().map(Result::size).toList());
  }

  @Test
  public void aFilterOfWholeRowsTakesNoBatchSize() throws Exception {
    Table table = createTable();
    table.put(put("r", "v").addColumn(G, Q, Q));
    Scan scan = new Scan().setBatch(1).setFilter(new SingleColumnValueFilter(G, Q, CompareOperator.EQUAL, Q));
    assertThrows(IOException.class, () -> results(table, scan));
  }

  @Test
  public void aBatchMayBeVeryLong() throws Exception {
    Table table = createTable();
    List<Put> puts = new ArrayList<>();
    for (int number = 0; number < 110_000; number++) {
      puts.add(new Put(bytes("row" + number % 1000)).addColumn(F, Bytes.toBytes(number), Q));
    }
    table.put(puts);
    assertEquals(110_000, results(table, new Scan()).stream().mapToInt(Result::size).sum());
  }

  @Test
  public void aBatchMayBeVeryLargeBothWays() throws Exception {
    Table table = createTable();
    byte[] value = new byte[1 << 20];
    table.put(IntStream.range(0, 70).mapToObj(number -> new Put(Bytes.toBytes(number)).addColumn(F, Q, value)).toList());
    assertEquals(70, results(table, new Scan().setFilter(new KeyOnlyFilter())).size());
    for (Result result : table.get(IntStream.range(0, 70).mapToObj(number -> new Get(Bytes.toBytes(number))).toList())) {
      assertEquals(value.length, result.value().length);
    }
  }

  @Test
  public void regularExpressionsKnowCharsetsBlocksAndLetters() throws Exception {
    Table table = createTable();
    for (String text : List.of("plain", "漢字", "un été", "fété")) {
      table.put(new Put(Bytes.toBytes(text)).addColumn(F, Q, Bytes.toBytes(text)));
    }
    RegexStringComparator ascii = new RegexStringComparator("^pl");
    ascii.setCharset(StandardCharsets.US_ASCII);
    assertEquals(List.of("plain"), matches(table, ascii));
    assertEquals(List.of("漢字"), matches(table, new RegexStringComparator("\\p{InCJK_Unified_Ideographs}")));
    assertEquals(List.of("un été"), matches(table, new RegexStringComparator("\\bé")));
  }

  private static List<String> matches(Table table, RegexStringComparator pattern) throws IOException {
    List<Result> found = results(table, new Scan().setFilter(new ValueFilter(CompareOperator.EQUAL, pattern)));
    return found.stream().map(result -> Bytes.toString(result.getRow())).toList();
  }

  private static void batch(Table table, Row... actions) throws Exception {
    table.batch(List.of(actions), new Object[actions.length]);
  }

  private static Cell cell(String row, byte[] family, Cell.Type type) {
    return CellBuilderFactory.create(CellBuilderType.DEEP_COPY)
        .setRow(bytes(row))
        .setFamily(family)
        .setQualifier(type == Cell.Type.DeleteFamily ? null : Q)
        .setTimestamp(HConstants.LATEST_TIMESTAMP)
        .setType(type)
        .build();
  }
}
