package clients;

import static clients.Support.bytes;
import static clients.Support.put;
import static clients.Support.results;
import static clients.Support.rows;
import static clients.Support.text;
import static clients.Support.waitUntil;
import static java.util.Arrays.asList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.List;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.junit.Test;

/** 1.x splits and merges through calls that HBase 2 no longer has. */
public class SplitTest extends Connected {
  @Test
  public void aRegionSplitsUnderAScanner() throws Exception {
    Table table = newTable();
    table.put(asList(put("a", "1"), put("b", "2"), put("y", "3"), put("z", "4")));
    try (ResultScanner scanner = table.getScanner(new Scan().setCaching(1).setMaxResultSize(1))) {
      assertEquals("a", text(scanner.next().getRow()));
      admin.split(table.getName(), bytes("m"));
      waitUntil("the region had split", () -> Api.regionsOf(admin, table.getName()).size() == 2);
      assertEquals("b y z", rows(asList(scanner.next(10))));
    }
    table.put(asList(put("c", "5"), put("x", "6")));
    assertEquals("a b c x y z", rows(results(table, new Scan())));
  }

  @Test
  @SuppressWarnings("deprecation") // Its successor came with 2.2.
  public void neighboursMerge() throws Exception {
    Table table = newTable("m");
    table.put(asList(put("a", "1"), put("z", "2")));
    List<RegionInfo> regions = admin.getRegions(table.getName());
    admin.mergeRegionsAsync(regions.get(0).getEncodedNameAsBytes(), regions.get(1).getEncodedNameAsBytes(), false).get();
    assertEquals(1, admin.getRegions(table.getName()).size());
    assertEquals("a z", rows(results(table, new Scan())));
  }

  @Test
  public void splitsAreSwitchedOff() throws IOException {
    assertTrue(admin.splitSwitch(false, true));
    try {
      assertFalse(admin.isSplitEnabled());
      assertTrue(admin.isMergeEnabled());
    } finally {
      assertFalse(admin.splitSwitch(true, true));
    }
  }
}
