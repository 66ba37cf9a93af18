package compat;

import static compat.Support.bytes;
import static compat.Support.put;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.util.List;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.junit.Test;

/** Two tables swap names under a client that has cached their regions. HBase's own API has no rename. */
public class RenameTest extends BothWaysIn {
  @Test
  public void callsGoToTheTableThatHasTheNameNow() throws Exception {
    Table table = createTable("m");
    Table other = createTable("c", "x");
    table.put(List.of(put("a1", "v"), put("z1", "v")));
    other.put(List.of(put("a2", "v"), put("n2", "v"), put("z2", "v")));

    swap(table, other);
    table.put(put("b2", "v"));
    table.put(List.of(put("d2", "v"), put("y2", "v")));
    assertTrue(other.exists(new Get(bytes("z1"))));
    assertEquals(List.of("a1", "z1"), rows(other));

    swap(table, other);
    assertEquals(List.of("a1", "z1"), rows(table));
    assertEquals(List.of("a2", "b2", "d2", "n2", "y2", "z2"), rows(other));
  }

  @Test
  public void anOpenScannerFailsRatherThanGoOnInAnotherTable() throws Exception {
    Table table = createTable();
    Table other = createTable();
    table.put(List.of(put("a", "first"), put("b", "first"), put("c", "first")));
    other.put(put("b", "second"));
    try (ResultScanner scanner = table.getScanner(new Scan().setCaching(1))) {
      assertEquals(List.of("f:q=first"), Support.cells(scanner.next()));
      swap(table, other);
      assertThrows(DoNotRetryIOException.class, scanner::next);
    }
  }

  private static List<String> rows(Table table) throws Exception {
    return Support.rows(Support.results(table, new Scan()));
  }

  private static void swap(Table one, Table other) throws Exception {
    String aside = Support.unique("aside");
    rename(one.getName().getNameAsString(), aside);
    rename(other.getName().getNameAsString(), one.getName().getNameAsString());
    rename(aside, other.getName().getNameAsString());
  }

  private static void rename(String table, String newName) throws Exception {
    Support.rangebase("rename", table, newName);
  }
}
