package compat;

import static compat.Support.F;
import static compat.Support.Q;
import static compat.Support.bytes;
import static compat.Support.put;
import static compat.Support.results;
import static compat.Support.waitUntil;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import java.util.function.UnaryOperator;
import org.apache.hadoop.hbase.ClusterMetrics;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.RegionMetrics;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.ServerType;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.junit.Test;

/** The switches and attributes that operators set, and what their tools ask. */
public class ToolsTest extends OneWayIn {
  private static final String NO_SPLITS = "org.apache.hadoop.hbase.regionserver.DisabledRegionSplitPolicy";

  @Test
  public void theClustersSwitchesStopSplitsAndMerges() throws Exception {
    TableName name = createTable("m").getName();
    assertTrue(admin.splitSwitch(false, true) && admin.mergeSwitch(false, true));
    try {
      assertFalse(admin.isSplitEnabled() || admin.isMergeEnabled());
      assertThrows(DoNotRetryIOException.class, () -> admin.split(name, bytes("c")));
      assertThrows(DoNotRetryIOException.class, () -> merge(name));
    } finally {
      assertFalse(admin.splitSwitch(true, true) | admin.mergeSwitch(true, true));
    }
    merge(name);
    assertEquals(1, admin.getRegions(name).size());
  }

  @Test
  public void aTablesAttributesDoTheSame() throws Exception {
    TableName name = createTable("m").getName();
    modify(name, table -> table.setSplitEnabled(false).setMergeEnabled(false));
    assertThrows(DoNotRetryIOException.class, () -> admin.split(name, bytes("c")));
    assertThrows(DoNotRetryIOException.class, () -> merge(name));
    modify(name, table -> table.setSplitEnabled(true).setRegionSplitPolicyClassName(NO_SPLITS));
    assertThrows(IOException.class, () -> admin.split(name, bytes("c")));
    modify(name, table -> table.removeValue("SPLIT_POLICY"));
    admin.split(name, bytes("c"));
    waitUntil("the region split", () -> admin.getRegions(name).size() == 3);
  }

  @Test
  public void aReadOnlyTableTakesNoWrite() throws Exception {
    Table table = createTable();
    table.put(put("q", "v"));
    modify(table.getName(), descriptor -> descriptor.setReadOnly(true));
    assertTrue(assertThrows(IOException.class, () -> table.put(put("q", "w"))).getMessage().contains("read only"));
    assertThrows(IOException.class, () -> table.delete(new Delete(Q)));
    assertThrows(IOException.class, () -> table.append(new Append(Q).addColumn(F, Q, Q)));
    assertThrows(IOException.class, () -> table.put(List.of(put("a", "w"), put("q", "w"))));
    assertEquals(List.of(List.of("f:q=v")), results(table, new Scan()).stream().map(Support::cells).toList());
    modify(table.getName(), descriptor -> descriptor.setReadOnly(false));
    table.delete(new Delete(Q));
    assertFalse(table.exists(new Get(Q)));
  }

  @Test
  public void aTableLimitsItsCellsToTheByte() throws Exception {
    Table table = createTable();
    modify(table.getName(), descriptor -> descriptor.setValue("hbase.server.keyvalue.maxsize", "1000"));
    table.put(new Put(Q).addColumn(F, Q, new byte[973]));
    assertThrows(IOException.class, () -> table.put(new Put(Q).addColumn(F, Q, new byte[974])));
    assertThrows(IOException.class, () -> table.append(new Append(Q).addColumn(F, Q, Q)));
    assertEquals(973, table.get(new Get(Q)).value().length);
  }

  @Test
  public void aRegionWithLittleDataHasASize() throws Exception {
    Table table = createTable();
    table.put(put("a", "v"));
    admin.flush(table.getName());
    ServerName holder = connection.getRegionLocator(table.getName()).getRegionLocation(Q).getServerName();
    List<RegionMetrics> regions = admin.getRegionMetrics(holder, table.getName());
    assertEquals(List.of(1L), regions.stream().map(region -> region.getStoreFileSize().getLongValue()).toList());
  }

  @Test
  public void theStatusCountsEachTablesRegions() throws Exception {
    TableName name = createTable("h", "p").getName();
    ClusterMetrics metrics = admin.getClusterMetrics(EnumSet.of(ClusterMetrics.Option.TABLE_TO_REGIONS_COUNT));
    assertEquals(3, metrics.getTableRegionStatesCount().get(name).getOpenRegions());
    admin.disableTable(name);
    assertEquals(0, admin.getClusterMetrics().getTableRegionStatesCount().get(name).getTotalRegions());
  }

  @Test
  public void aRegionIsTruncatedAlone() throws Exception {
    Table table = createTable("h", "p");
    table.put(List.of(put("a", "v"), put("h", "v"), put("p", "v")));
    admin.truncateRegion(admin.getRegions(table.getName()).get(1).getRegionName());
    assertEquals(List.of("a", "p"), Support.rows(results(table, new Scan())));
  }

  @Test
  public void aCompactionLeavesItsTime() throws Exception {
    Table table = createTable();
    table.put(put("a", "v"));
    admin.flush(table.getName());
    assertEquals(0, admin.getLastMajorCompactionTimestamp(table.getName()));
    admin.majorCompact(table.getName());
    waitUntil("it has a time", () -> admin.getLastMajorCompactionTimestamp(table.getName()) > 0);
  }

  @Test
  public void whatToolsAskInPassingIsAnswered() throws Exception {
    TableName name = createTable().getName();
    Set<ServerName> servers = Set.copyOf(admin.getRegionServers());
    assertEquals(List.of(), admin.listSnapshots());
    assertEquals(List.of(), admin.listReplicationPeers());
    assertEquals(List.of(), admin.getLogEntries(servers, "SLOW_LOG", ServerType.REGION_SERVER, 10, null));
    assertEquals(List.of(), admin.getLogEntries(null, "BALANCER_DECISION", ServerType.MASTER, 10, null));
    assertEquals(0, admin.clearBlockCache(name).getExceptionCount());
    admin.rollWALWriter(servers.iterator().next());

    boolean normalizes = admin.isNormalizerEnabled();
    assertEquals(normalizes, admin.normalizerSwitch(!normalizes));
    assertEquals(!normalizes, admin.normalizerSwitch(normalizes));
    assertTrue(admin.catalogJanitorSwitch(false) && admin.cleanerChoreSwitch(false));
    assertFalse(admin.isCatalogJanitorEnabled() || admin.isCleanerChoreEnabled());
    assertFalse(admin.catalogJanitorSwitch(true) | admin.cleanerChoreSwitch(true));
  }

  private void merge(TableName name) throws Exception {
    byte[][] names = admin.getRegions(name).stream().map(RegionInfo::getEncodedNameAsBytes).toArray(byte[][]::new);
    admin.mergeRegionsAsync(names, false).get();
  }

  private void modify(TableName name, UnaryOperator<TableDescriptorBuilder> change) throws IOException {
    admin.modifyTable(change.apply(TableDescriptorBuilder.newBuilder(admin.getDescriptor(name))).build());
  }
}
