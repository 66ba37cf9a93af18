package clients;

import static clients.Support.F;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.keys;
import static clients.Support.text;
import static clients.Support.waitUntil;
import static java.util.Arrays.asList;
import static java.util.stream.Collectors.toList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import com.stumbleupon.async.Deferred;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.TableName;
import org.hbase.async.AppendRequest;
import org.hbase.async.AtomicIncrementRequest;
import org.hbase.async.BinaryComparator;
import org.hbase.async.BinaryPrefixComparator;
import org.hbase.async.ColumnPrefixFilter;
import org.hbase.async.ColumnRangeFilter;
import org.hbase.async.CompareFilter.CompareOp;
import org.hbase.async.DeleteRequest;
import org.hbase.async.FilterList;
import org.hbase.async.FirstKeyOnlyFilter;
import org.hbase.async.FuzzyRowFilter;
import org.hbase.async.GetRequest;
import org.hbase.async.GetResultOrException;
import org.hbase.async.HBaseClient;
import org.hbase.async.KeyOnlyFilter;
import org.hbase.async.KeyRegexpFilter;
import org.hbase.async.KeyValue;
import org.hbase.async.MultiColumnAtomicIncrementRequest;
import org.hbase.async.NoSuchColumnFamilyException;
import org.hbase.async.PutRequest;
import org.hbase.async.RowFilter;
import org.hbase.async.ScanFilter;
import org.hbase.async.Scanner;
import org.hbase.async.SubstringComparator;
import org.hbase.async.TableNotFoundException;
import org.hbase.async.ValueFilter;
import org.junit.AfterClass;
import org.junit.Before;
import org.junit.BeforeClass;
import org.junit.Test;

/** OpenTSDB's client, at its defaults. Each test has a table with three regions. */
public class AsynchbaseTest extends Connected {
  private static HBaseClient client;
  private TableName name;
  private byte[] table;

  @BeforeClass
  public static void start() {
    client = new HBaseClient(zookeeper());
  }

  @AfterClass
  public static void stop() throws Exception {
    client.shutdown().join(60_000);
  }

  @Before
  public void createTable() throws IOException {
    name = newTable("c", "e").getName();
    table = name.getName();
  }

  @Test
  public void getReturnsWhatWasPut() throws Exception {
    client.put(new PutRequest(table, bytes("a"), F, keys("p", "q"), keys("old", "\\x00\\xFF"), 1)).join();
    PutRequest unbuffered = new PutRequest(table, bytes("a"), F, bytes("p"), bytes("new"), 2);
    unbuffered.setBufferable(false);
    client.put(unbuffered).join();
    assertEquals("f:p=new f:q=\\x00\\xFF", get(row("a")));
    assertEquals("f:p=new f:p=old", get(row("a").family(F).qualifier("p").maxVersions(3)));
    assertEquals("f:p=old", get(row("a").setTimeRange(1, 2).setFilter(new ColumnPrefixFilter("p"))));
    assertEquals("", get(row("b")));
  }

  @Test
  public void batchesCrossRegions() throws Exception {
    fill();
    assertTrue(client.stats().numBatchedRpcSent() > 0);
    List<GetResultOrException> found = client.get(asList(row("f"), row("a"), row("absent"), row("d"), row("b"))).join();
    assertEquals(
        asList("f:p=1 f:q=f", "f:p=1 f:q=a", "", "f:p=1 f:q=d", "f:p=1 f:q=b"),
        found.stream().map(result -> show(result.getCells())).collect(toList()));
  }

  @Test
  public void aFailingPutLeavesTheRestOfItsBatch() throws Exception {
    client.prefetchMeta(table).join();
    Deferred<Object> good = store("a");
    Deferred<Object> bad = client.put(new PutRequest(table, bytes("b"), bytes("missing"), Q, Q));
    client.flush();
    assertThrows(NoSuchColumnFamilyException.class, bad::join);
    good.join();
    assertEquals("a", scan(scanner -> {}));
  }

  @Test
  public void deletesTakeColumnsFamiliesAndRows() throws Exception {
    fill();
    DeleteRequest otherVersion = new DeleteRequest(table, bytes("e"), F, Q, 1L);
    otherVersion.setDeleteAtTimestampOnly(true);
    Deferred.group(asList(
        client.delete(new DeleteRequest(table, bytes("a"))),
        client.delete(new DeleteRequest(table, bytes("b"), F)),
        client.delete(new DeleteRequest(table, bytes("c"), F, Q)),
        client.delete(new DeleteRequest(table, bytes("d"), F, keys("p", "q"))),
        client.delete(otherVersion))).join();
    assertEquals("c e f", scan(scanner -> {}));
    assertEquals("f:p=1", get(row("c")));
    assertEquals("f:p=1 f:q=e", get(row("e")));
  }

  @Test
  public void incrementsCount() throws Exception {
    assertEquals(5, (long) client.atomicIncrement(new AtomicIncrementRequest(table, bytes("a"), F, Q, 5)).join());
    client.bufferAtomicIncrement(new AtomicIncrementRequest(table, bytes("a"), F, Q, 1));
    Deferred<Long> buffered = client.bufferAtomicIncrement(new AtomicIncrementRequest(table, bytes("a"), F, Q, 2));
    client.flush().join();
    assertEquals(8, (long) buffered.join());
    Map<byte[], Long> both = client.atomicIncrement(
        new MultiColumnAtomicIncrementRequest(table, bytes("a"), F, keys("p", "q"), new long[] {1, -10})).join();
    assertEquals(
        asList("p=1", "q=-2"),
        both.entrySet().stream().map(count -> text(count.getKey()) + "=" + count.getValue()).sorted().collect(toList()));
  }

  @Test
  public void compareAndSetActsOnlyOnAMatch() throws Exception {
    assertTrue(client.atomicCreate(new PutRequest(table, bytes("a"), F, Q, bytes("1"))).join());
    assertFalse(client.atomicCreate(new PutRequest(table, bytes("a"), F, Q, bytes("2"))).join());
    assertFalse(client.compareAndSet(new PutRequest(table, bytes("a"), F, Q, bytes("3")), "2").join());
    assertEquals("f:q=1", get(row("a")));
    assertTrue(client.compareAndSet(new PutRequest(table, bytes("a"), F, Q, bytes("4")), "1").join());
    assertEquals("f:q=4", get(row("a")));
  }

  @Test
  public void appendsExtend() throws Exception {
    client.append(new AppendRequest(table, bytes("a"), F, Q, bytes("x"))).join();
    // Buffered together, so they go in one batch.
    Deferred.group(asList(
        client.append(new AppendRequest(table, bytes("a"), F, Q, bytes("y"))),
        client.append(new AppendRequest(table, bytes("b"), F, Q, bytes("z"))),
        store("d"))).join();
    assertEquals("f:q=xy", get(row("a")));
    assertEquals("a b d", scan(scanner -> {}));
  }

  @Test
  public void scannersCrossRegionsBothWays() throws Exception {
    fill();
    assertEquals("a b c d e f", scan(scanner -> {}));
    assertEquals("a b c d e f", scan(scanner -> scanner.setMaxNumRows(1)));
    assertEquals("a b c d e f", scan(scanner -> scanner.setMaxNumBytes(1)));
    assertEquals("a a b b", scan(scanner -> bound(scanner, "a", "c").setMaxNumKeyValues(1)));
    assertEquals("b c d e", scan(scanner -> bound(scanner, "b", "f")));
    assertEquals("f e d c b", scan(scanner -> bound(scanner, "f", "a").setReversed(true)));
    assertEquals("e b", scan(scanner -> {
      bound(scanner, "f", "").setReversed(true);
      scanner.setKeyRegexp("[be]");
    }));
  }

  @Test
  public void scannersFilter() throws Exception {
    fill();
    assertEquals("b e", filtered(new KeyRegexpFilter("^[be]$")));
    assertEquals("d", filtered(new ValueFilter(CompareOp.EQUAL, new SubstringComparator("D"))));
    assertEquals("", filtered(new ColumnRangeFilter("r", "s")));
    List<ScanFilter> either = asList(
        new RowFilter(CompareOp.LESS, new BinaryComparator(bytes("b"))),
        new ValueFilter(CompareOp.EQUAL, new BinaryPrefixComparator(bytes("f"))));
    assertEquals("a f", filtered(new FilterList(either, FilterList.Operator.MUST_PASS_ONE)));
    assertEquals("f:p=", get(row("a").setFilter(new FilterList(asList(new FirstKeyOnlyFilter(), new KeyOnlyFilter())))));
    Deferred.group(store("xa"), store("xb"), store("ya")).join();
    FuzzyRowFilter.FuzzyFilterPair secondIsA = new FuzzyRowFilter.FuzzyFilterPair(bytes("?a"), new byte[] {1, 0});
    assertEquals("xa ya", scan(scanner -> bound(scanner, "x", "").setFilter(new FuzzyRowFilter(secondIsA))));
  }

  @Test
  public void aScannerMayBeClosedEarly() throws Exception {
    fill();
    Scanner scanner = client.newScanner(table);
    assertEquals("a", text(scanner.nextRows(1).join().get(0).get(0).key()));
    scanner.close().join();
    assertEquals("a b c d e f", scan(other -> {}));
  }

  @Test
  public void tablesAndFamiliesAreChecked() throws Exception {
    client.ensureTableFamilyExists(table, F).join();
    assertThrows(NoSuchColumnFamilyException.class, client.ensureTableFamilyExists(table, bytes("missing"))::join);
    // With a name that sorts after another table's, the client retries until it gives up, on HBase too.
    assertThrows(TableNotFoundException.class, client.get(new GetRequest("0", "a"))::join);
  }

  @Test
  public void aSplitIsFollowed() throws Exception {
    fill();
    assertEquals(asList("", "c", "e"), startKeys());
    admin.split(name, bytes("d"));
    waitUntil("the region had split", () -> admin.getRegions(name).size() == 4);
    Deferred.group(store("c1"), store("d1")).join();
    assertEquals("f:p=1 f:q=d", get(row("d")));
    assertEquals("a b c c1 d d1 e f", scan(scanner -> {}));
    // HBase keeps the parent in hbase:meta for a while, and this client lists it.
    assertEquals(asList("", "c", "d", "e"), startKeys().stream().distinct().collect(toList()));
  }

  private Deferred<Object> store(String row) {
    return client.put(new PutRequest(table, bytes(row), F, keys("p", "q"), keys("1", row)));
  }

  private void fill() throws Exception {
    client.prefetchMeta(table).join();
    Deferred<?> stored = Deferred.group(Stream.of("a", "b", "c", "d", "e", "f").map(this::store).collect(toList()));
    client.flush().join();
    stored.join();
  }

  private List<String> startKeys() throws Exception {
    return client.locateRegions(table).join().stream().map(region -> text(region.startKey())).collect(toList());
  }

  private GetRequest row(String key) {
    return new GetRequest(table, bytes(key));
  }

  private static String get(GetRequest request) throws Exception {
    return show(client.get(request).join());
  }

  private static String show(List<KeyValue> cells) {
    return cells.stream()
        .map(cell -> text(cell.family()) + ":" + text(cell.qualifier()) + "=" + text(cell.value()))
        .collect(Collectors.joining(" "));
  }

  private static Scanner bound(Scanner scanner, String start, String stop) {
    scanner.setStartKey(start);
    scanner.setStopKey(stop);
    return scanner;
  }

  private String filtered(ScanFilter filter) throws Exception {
    return scan(scanner -> scanner.setFilter(filter));
  }

  private String scan(Consumer<Scanner> settings) throws Exception {
    Scanner scanner = client.newScanner(table);
    settings.accept(scanner);
    List<String> found = new ArrayList<>();
    for (List<ArrayList<KeyValue>> page = scanner.nextRows().join(); page != null; page = scanner.nextRows().join()) {
      page.forEach(row -> found.add(text(row.get(0).key())));
    }
    return String.join(" ", found);
  }
}
