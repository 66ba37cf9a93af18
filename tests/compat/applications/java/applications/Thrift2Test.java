package applications;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.nio.ByteBuffer;
import java.util.List;
import org.apache.hadoop.hbase.thrift2.generated.TAppend;
import org.apache.hadoop.hbase.thrift2.generated.TColumn;
import org.apache.hadoop.hbase.thrift2.generated.TColumnFamilyDescriptor;
import org.apache.hadoop.hbase.thrift2.generated.TColumnIncrement;
import org.apache.hadoop.hbase.thrift2.generated.TColumnValue;
import org.apache.hadoop.hbase.thrift2.generated.TCompareOp;
import org.apache.hadoop.hbase.thrift2.generated.TDelete;
import org.apache.hadoop.hbase.thrift2.generated.TGet;
import org.apache.hadoop.hbase.thrift2.generated.THBaseService;
import org.apache.hadoop.hbase.thrift2.generated.THRegionLocation;
import org.apache.hadoop.hbase.thrift2.generated.TIOError;
import org.apache.hadoop.hbase.thrift2.generated.TIncrement;
import org.apache.hadoop.hbase.thrift2.generated.TMutation;
import org.apache.hadoop.hbase.thrift2.generated.TNamespaceDescriptor;
import org.apache.hadoop.hbase.thrift2.generated.TPut;
import org.apache.hadoop.hbase.thrift2.generated.TResult;
import org.apache.hadoop.hbase.thrift2.generated.TRowMutations;
import org.apache.hadoop.hbase.thrift2.generated.TScan;
import org.apache.hadoop.hbase.thrift2.generated.TTableDescriptor;
import org.apache.hadoop.hbase.thrift2.generated.TTableName;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.thrift.TException;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.transport.TSocket;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TestName;

/** HBase's Thrift 2 gateway. Each test has a table of two regions, with the family f. */
public class Thrift2Test {
  @Rule public final TestName test = new TestName();
  private TSocket socket;
  private THBaseService.Client client;
  private ByteBuffer table;
  private TTableName name;

  @Before
  public void connect() throws TException {
    socket = new TSocket("127.0.0.1", Integer.getInteger("port"));
    socket.open();
    client = new THBaseService.Client(new TBinaryProtocol(socket));
    table = bytes(test.getMethodName());
    name = new TTableName(table).setNs(bytes("default"));
    TColumnFamilyDescriptor family = new TColumnFamilyDescriptor(bytes("f")).setMaxVersions(3);
    client.createTable(new TTableDescriptor(name).setColumns(List.of(family)), List.of(bytes("m")));
  }

  @After
  public void disconnect() {
    socket.close();
  }

  private static ByteBuffer bytes(String text) {
    return ByteBuffer.wrap(text.getBytes(UTF_8));
  }

  private static List<TColumnValue> cell(String value) {
    return List.of(new TColumnValue(bytes("f"), bytes("q"), bytes(value)));
  }

  private static TPut put(String row, String value) {
    return new TPut(bytes(row), cell(value));
  }

  private static List<String> values(TResult row) {
    return row.getColumnValues().stream().map(cell -> Bytes.toString(cell.getValue())).toList();
  }

  private static List<String> keys(List<TResult> rows) {
    return rows.stream().map(row -> Bytes.toString(row.getRow())).toList();
  }

  private List<String> get(String row) throws TException {
    return values(client.get(table, new TGet(bytes(row))));
  }

  private List<String> families() throws TException {
    return client.getTableDescriptor(name).getColumns().stream()
        .map(family -> Bytes.toString(family.getName()) + "=" + family.getMaxVersions()).toList();
  }

  @Test
  public void changesSchemas() throws TException {
    assertEquals(List.of(name), client.getTableNamesByPattern(test.getMethodName(), false));
    client.addColumnFamily(name, new TColumnFamilyDescriptor(bytes("g")));
    client.modifyColumnFamily(name, new TColumnFamilyDescriptor(bytes("f")).setMaxVersions(5));
    assertEquals(List.of("f=5", "g=1"), families());
    client.deleteColumnFamily(name, bytes("g"));
    assertEquals(List.of("f=5"), families());

    client.put(table, put("a", "1"));
    client.disableTable(name);
    assertTrue(client.isTableDisabled(name));
    client.truncateTable(name, true);
    assertTrue(client.isTableAvailable(name));
    assertEquals(List.of(), get("a"));
    client.disableTable(name);
    client.deleteTable(name);
    assertFalse(client.tableExists(name));

    client.createNamespace(new TNamespaceDescriptor("space"));
    assertTrue(client.listNamespaces().contains("space"));
    client.deleteNamespace("space");
    assertFalse(client.listNamespaces().contains("space"));
  }

  @Test
  public void putsGetsAndDeletes() throws TException {
    client.putMultiple(table, List.of(put("a", "old").setTimestamp(1), put("a", "new"), put("z", "far")));
    assertEquals(List.of("new", "old"), values(client.get(table, new TGet(bytes("a")).setMaxVersions(3))));
    List<TGet> gets = List.of(new TGet(bytes("a")), new TGet(bytes("none")), new TGet(bytes("z")));
    assertEquals(List.of(List.of("new"), List.of(), List.of("far")),
        client.getMultiple(table, gets).stream().map(Thrift2Test::values).toList());

    TColumn column = new TColumn(bytes("f")).setQualifier(bytes("q"));
    client.deleteSingle(table, new TDelete(bytes("a")).setColumns(List.of(column)));
    assertEquals(List.of(false, false, true), client.existsAll(table, gets));
    assertEquals(List.of(), client.deleteMultiple(table, List.of(new TDelete(bytes("z")))));
    assertFalse(client.exists(table, new TGet(bytes("z"))));
  }

  @Test
  public void scansWithAFilter() throws TException {
    client.putMultiple(table, List.of(put("a", "red"), put("b", "blue"), put("n", "red"), put("z", "reed")));
    TScan scan = new TScan().setFilterString(bytes("SingleColumnValueFilter('f', 'q', =, 'regexstring:^re+d')"));
    int scanner = client.openScanner(table, scan);
    assertEquals(List.of("a", "n"), keys(client.getScannerRows(scanner, 2)));
    assertEquals(List.of("z"), keys(client.getScannerRows(scanner, 2)));
    client.closeScanner(scanner);
    assertEquals(List.of("z", "n", "a"), keys(client.getScannerResults(table, scan.setReversed(true), 10)));
  }

  @Test
  public void checksBeforeItWrites() throws TException {
    assertTrue(client.checkAndPut(table, bytes("a"), bytes("f"), bytes("q"), null, put("a", "1")));
    assertFalse(client.checkAndPut(table, bytes("a"), bytes("f"), bytes("q"), bytes("0"), put("a", "2")));
    assertEquals(List.of("1"), get("a"));
    TRowMutations change = new TRowMutations(bytes("a"), List.of(TMutation.put(put("a", "3"))));
    assertTrue(client.checkAndMutate(table, bytes("a"), bytes("f"), bytes("q"), TCompareOp.EQUAL, bytes("1"), change));
    assertTrue(client.checkAndDelete(table, bytes("a"), bytes("f"), bytes("q"), bytes("3"), new TDelete(bytes("a"))));
    assertEquals(List.of(), get("a"));
  }

  @Test
  public void incrementsAndAppends() throws TException {
    TIncrement five = new TIncrement(bytes("n"), List.of(new TColumnIncrement(bytes("f"), bytes("q")).setAmount(5)));
    client.increment(table, five);
    assertEquals(10, Bytes.toLong(client.increment(table, five).getColumnValues().get(0).getValue()));
    client.append(table, new TAppend(bytes("a"), cell("x")));
    assertEquals(List.of("xy"), values(client.append(table, new TAppend(bytes("a"), cell("y")))));
  }

  @Test
  public void describesTheCluster() throws TException {
    assertFalse(client.getClusterId().isEmpty());
    List<THRegionLocation> regions = client.getAllRegionLocations(table);
    assertEquals(List.of("", "m"),
        regions.stream().map(region -> Bytes.toString(region.getRegionInfo().getStartKey())).toList());
    assertEquals(regions.get(1), client.getRegionLocation(table, bytes("x"), true));
  }

  @Test
  public void passesErrorsOn() {
    TGet get = new TGet(bytes("a")).setColumns(List.of(new TColumn(bytes("absent"))));
    String message = assertThrows(TIOError.class, () -> client.get(table, get)).getMessage();
    assertTrue(message, message.contains("NoSuchColumnFamilyException"));
  }
}
