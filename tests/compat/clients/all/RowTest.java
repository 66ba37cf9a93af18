package clients;

import static clients.Support.F;
import static clients.Support.G;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.unique;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.Random;
import org.apache.hadoop.hbase.KeyValue;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.ColumnPrefixFilter;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Before;
import org.junit.BeforeClass;
import org.junit.Test;

/** Reads and writes of one row. */
public class RowTest extends Connected {
  private static final byte[] R = bytes("r");
  private static Table table;
  private byte[] row;

  @BeforeClass
  public static void createTable() throws IOException {
    table = newTable("g");
  }

  @Before
  public void takeARow() {
    row = bytes(test.getMethodName());
  }

  @Test
  public void getReturnsWhatWasPut() throws IOException {
    assertTrue(table.get(new Get(row)).isEmpty());
    table.put(new Put(row).addColumn(F, Q, bytes("\\x00\\xFF")).addColumn(F, R, bytes("")).addColumn(G, null, bytes("v")));
    assertArrayEquals(row, table.get(new Get(row)).getRow());
    assertEquals("f:q=\\x00\\xFF f:r= g:=v", stored());
    assertEquals("g:=v", cells(table.get(new Get(row).addFamily(G))));
    assertEquals("f:r=", cells(table.get(new Get(row).addColumn(F, R))));
    assertEquals("f:r=", cells(table.get(new Get(row).setFilter(new ColumnPrefixFilter(R)))));
  }

  @Test
  public void getReturnsALargeValue() throws IOException {
    byte[] value = new byte[3 << 20];
    new Random(1).nextBytes(value);
    table.put(new Put(row).addColumn(F, Q, value));
    assertArrayEquals(value, table.get(new Get(row)).value());
  }

  @Test
  public void getChoosesVersions() throws IOException {
    putVersions();
    Result newest = table.get(new Get(row).addColumn(F, Q));
    assertEquals("f:q=3", cells(newest));
    assertEquals(3, newest.rawCells()[0].getTimestamp());
    assertEquals("f:q=2 f:q=1", cells(table.get(Api.allVersions(new Get(row).addColumn(F, Q)).setTimeRange(1, 3))));
  }

  @Test
  public void existsTellsRowsAndColumns() throws IOException {
    assertFalse(table.exists(new Get(row)));
    table.put(new Put(row).addColumn(F, Q, bytes("v")));
    assertTrue(table.exists(new Get(row)));
    assertFalse(table.exists(new Get(row).addColumn(F, R)));
  }

  @Test
  public void deleteTakesTheNewestVersion() throws IOException {
    assertEquals("f:q=2 f:q=1 f:r=2 g:q=2", after(new Delete(row).addColumn(F, Q)));
  }

  @Test
  public void deleteTakesOneVersion() throws IOException {
    assertEquals("f:q=3 f:q=1 f:r=2 g:q=2", after(new Delete(row).addColumn(F, Q, 2)));
  }

  @Test
  public void deleteTakesAColumn() throws IOException {
    assertEquals("f:r=2 g:q=2", after(new Delete(row).addColumns(F, Q)));
  }

  @Test
  public void deleteTakesAColumnUpToATime() throws IOException {
    assertEquals("f:q=3 f:r=2 g:q=2", after(new Delete(row).addColumns(F, Q, 2)));
  }

  @Test
  public void deleteTakesAFamily() throws IOException {
    assertEquals("g:q=2", after(new Delete(row).addFamily(F)));
  }

  @Test
  public void deleteTakesAFamilyUpToATime() throws IOException {
    assertEquals("f:q=3 g:q=2", after(new Delete(row).addFamily(F, 2)));
  }

  @Test
  public void deleteTakesOneVersionOfAFamily() throws IOException {
    assertEquals("f:q=3 f:q=1 g:q=2", after(new Delete(row).addFamilyVersion(F, 2)));
  }

  @Test
  public void deleteTakesARow() throws IOException {
    assertEquals("", after(new Delete(row)));
  }

  @Test
  public void deleteTakesARowUpToATime() throws IOException {
    assertEquals("f:q=3", after(new Delete(row, 2)));
  }

  @Test
  public void incrementCounts() throws IOException {
    assertEquals(5, table.incrementColumnValue(row, F, Q, 5));
    assertEquals(3, table.incrementColumnValue(row, F, Q, -2, Durability.SKIP_WAL));
    Result both = table.increment(new Increment(row).addColumn(F, Q, 10).addColumn(G, Q, 1));
    assertEquals(13, Bytes.toLong(both.getValue(F, Q)));
    assertEquals(1, Bytes.toLong(both.getValue(G, Q)));
    assertEquals(cells(both), cells(table.get(new Get(row))));
  }

  @Test
  public void incrementRefusesText() throws IOException {
    table.put(new Put(row).addColumn(F, Q, bytes("text")));
    assertCause("DoNotRetryIOException", assertThrows(IOException.class, () -> table.incrementColumnValue(row, F, Q, 1)));
    assertEquals("f:q=text", stored());
  }

  @Test
  public void appendExtends() throws IOException {
    assertEquals("g:q=a", cells(table.append(append("a"))));
    assertEquals("g:q=ab", cells(table.append(append("b"))));
    assertEquals("", cells(table.append(append("c").setReturnResults(false))));
    assertEquals("g:q=abc", stored());
  }

  @Test
  public void rowMutationsApplyTogether() throws IOException {
    table.put(new Put(row).addColumn(F, Q, bytes("old")));
    table.mutateRow(Api.together(new Put(row).addColumn(G, Q, bytes("new")), new Delete(row).addColumns(F, Q)));
    assertEquals("g:q=new", stored());
  }

  @Test
  public void rowMutationsFailTogether() throws IOException {
    RowMutations mutations = Api.together(new Put(row).addColumn(G, Q, bytes("v")), new Delete(row).addFamily(R));
    assertCause("NoSuchColumnFamilyException", assertThrows(IOException.class, () -> table.mutateRow(mutations)));
    assertEquals("", stored());
  }

  @Test
  public void aMissingFamilyIsNamed() {
    Put put = new Put(row).addColumn(R, Q, bytes("v"));
    assertCause("NoSuchColumnFamilyException", assertThrows(IOException.class, () -> table.put(put)));
    assertThrows(NoSuchColumnFamilyException.class, () -> table.get(new Get(row).addFamily(R)));
  }

  @Test
  public void aMissingTableIsNamed() throws IOException {
    try (Table missing = connection.getTable(TableName.valueOf(unique("missing")))) {
      assertThrows(TableNotFoundException.class, () -> missing.get(new Get(row)));
    }
  }

  private Append append(String value) throws IOException {
    return new Append(row).add(new KeyValue(row, G, Q, bytes(value)));
  }

  /** Each value is its timestamp. */
  private void putVersions() throws IOException {
    Put put = new Put(row).addColumn(F, R, 2, bytes("2")).addColumn(G, Q, 2, bytes("2"));
    for (long time = 1; time <= 3; time++) {
      put.addColumn(F, Q, time, bytes(Long.toString(time)));
    }
    table.put(put);
  }

  private String after(Delete delete) throws IOException {
    putVersions();
    table.delete(delete);
    return stored();
  }

  private String stored() throws IOException {
    return cells(table.get(Api.allVersions(new Get(row))));
  }
}
