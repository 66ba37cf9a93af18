package compat;

import static compat.Support.F;
import static compat.Support.bytes;
import static compat.Support.put;
import static compat.Support.results;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.RegexStringComparator;
import org.apache.hadoop.hbase.filter.RowFilter;
import org.junit.Test;

public class BlockingScanTest extends BothWaysIn {
  private static String rows(Table table, Scan scan) throws IOException {
    return String.join(" ", Support.rows(results(table, scan)));
  }

  @Test
  public void boundsLimitsAndFiltersAcrossRegions() throws Exception {
    // A comma sorts among the keys in hbase:meta, and one region stays empty.
    Table table = createTable("b,", "c", "d", "\\xF0");
    table.put(Stream.of("a", "b", "b,", "b,1", "d", "e", "\\xFF").map(row -> put(row, "v")).toList());
    assertEquals("a b b, b,1 d e \\xFF", rows(table, new Scan().setCaching(2)));
    assertEquals("\\xFF e d b,1 b, b a", rows(table, new Scan().setReversed(true)));
    assertEquals("b, b,1 d", rows(table, new Scan().withStartRow(bytes("b"), false).withStopRow(bytes("d"), true)));
    assertEquals("d b,1 b,", rows(table, new Scan().setReversed(true).withStartRow(bytes("d")).withStopRow(bytes("b"))));
    assertEquals("b b, b,1", rows(table, new Scan().setStartStopRowForPrefixScan(bytes("b"))));
    assertEquals("a b b, b,1 d", rows(table, new Scan().setLimit(5)));
    RowFilter vowels = new RowFilter(CompareOperator.EQUAL, new RegexStringComparator("^[aeiou]$"));
    assertEquals("a e", rows(table, new Scan().setFilter(vowels)));
  }

  @Test
  public void aWideRowComesWholeOrInParts() throws Exception {
    Table table = createTable();
    Put wide = new Put(bytes("wide"));
    for (int column = 0; column < 2500; column++) {
      wide.addColumn(F, bytes("c" + column), new byte[1000]);
    }
    table.put(List.of(wide, put("z", "v")));
    assertEquals(List.of(2500, 1), sizes(table, new Scan().setMaxResultSize(100_000)));
    assertEquals(List.of(1000, 1000, 500, 1), sizes(table, new Scan().setBatch(1000)));
    List<Integer> parts = sizes(table, new Scan().setMaxResultSize(100_000).setAllowPartialResults(true));
    assertTrue(parts.toString(), parts.size() > 10);
    assertEquals(2501, parts.stream().mapToInt(Integer::intValue).sum());
  }

  private static List<Integer> sizes(Table table, Scan scan) throws IOException {
    return results(table, scan).stream().map(Result::size).toList();
  }
}
