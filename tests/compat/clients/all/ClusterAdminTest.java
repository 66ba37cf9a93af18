package clients;

import static clients.Support.F;
import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.put;
import static clients.Support.text;
import static clients.Support.waitUntil;
import static java.util.Arrays.asList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.RegionLocator;
import org.apache.hadoop.hbase.client.Table;
import org.junit.BeforeClass;
import org.junit.Test;

public class ClusterAdminTest extends Connected {
  private static Table table;
  private static ServerName server;
  private static byte[] region;

  @BeforeClass
  public static void createTable() throws IOException {
    table = newTable();
    try (RegionLocator locator = connection.getRegionLocator(table.getName())) {
      HRegionLocation location = locator.getRegionLocation(bytes("a"));
      server = location.getServerName();
      region = Api.regionName(location);
    }
  }

  @Test
  public void theStatusNamesServersAndRegions() throws Exception {
    boolean hangs = Boolean.getBoolean("on.hbase") && isAtLeast(2, 0) && !isAtLeast(2, 2);
    assumeTrue("2.1 waits for ever for the status of HBase 2.6", !hangs);
    assertEquals(asList(server), new ArrayList<>(Api.liveServers(admin)));
    waitUntil("the server reported the region",
        () -> Api.regionsWithLoad(admin, server).stream().anyMatch(name -> Arrays.equals(name, region)));
  }

  @Test
  public void aServerListsItsRegions() throws IOException {
    assertTrue(Api.regionsOn(admin, server).contains(text(region)));
  }

  @Test
  public void flushesKeepTheRows() throws IOException {
    table.put(put("flushed", "1"));
    admin.flush(table.getName());
    table.put(put("flushed", "2"));
    admin.flushRegion(region);
    assertEquals("f:q=2", cells(table.get(new Get(bytes("flushed")))));
  }

  @Test
  @SuppressWarnings("deprecation") // In 1.4, which has no other way to ask.
  public void compactionsEndAndKeepTheRows() throws Exception {
    table.put(put("compacted", "1"));
    admin.flushRegion(region);
    admin.compact(table.getName());
    admin.compactRegion(region, F);
    admin.majorCompact(table.getName());
    waitUntil("the table was compacted", () -> admin.getCompactionState(table.getName()).name().equals("NONE"));
    waitUntil("the region was compacted", () -> admin.getCompactionStateForRegion(region).name().equals("NONE"));
    assertEquals("f:q=1", cells(table.get(new Get(bytes("compacted")))));
  }

  @Test
  public void theBalancerIsSwitched() throws IOException {
    assertTrue(Api.switchBalancer(admin, false));
    try {
      assertFalse(admin.isBalancerEnabled());
      assertFalse(Api.balance(admin));
    } finally {
      assertFalse(Api.switchBalancer(admin, true));
    }
    assertTrue(admin.isBalancerEnabled());
  }
}
