package compat;

import static compat.Support.F;
import static compat.Support.G;
import static compat.Support.Q;
import static compat.Support.bytes;
import static compat.Support.put;
import static compat.Support.results;
import static compat.Support.waitUntil;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.hbase.ClusterMetrics;
import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.NamespaceExistException;
import org.apache.hadoop.hbase.NamespaceNotFoundException;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableExistsException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotDisabledException;
import org.apache.hadoop.hbase.TableNotEnabledException;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptor;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.constraint.ConstraintException;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.io.encoding.DataBlockEncoding;
import org.apache.hadoop.hbase.regionserver.BloomType;
import org.junit.Test;

public class AdminTest extends BothWaysIn {
  @Test
  public void aTablesLife() throws Exception {
    Table table = createTable("m");
    TableName name = table.getName();
    table.put(put("a", "v"));
    assertTrue(admin.tableExists(name) && admin.isTableEnabled(name) && admin.isTableAvailable(name));
    assertTrue(List.of(admin.listTableNames()).contains(name));
    assertThrows(TableExistsException.class, () -> admin.createTable(table.getDescriptor()));
    assertThrows(TableNotDisabledException.class, () -> admin.deleteTable(name));

    admin.disableTable(name);
    assertTrue(admin.isTableDisabled(name));
    assertThrows(TableNotEnabledException.class, () -> table.get(new Get(bytes("a"))));
    admin.enableTable(name);
    assertTrue(table.exists(new Get(bytes("a"))));

    admin.disableTable(name);
    admin.truncateTable(name, true);
    assertEquals(List.of("", "m"), starts(name));
    assertEquals(List.of(), results(table, new Scan()));

    admin.disableTable(name);
    admin.deleteTable(name);
    assertFalse(admin.tableExists(name));
    assertThrows(TableNotFoundException.class, () -> admin.getDescriptor(name));
  }

  @Test
  public void familiesChangeAndKeepTheirSettings() throws Exception {
    Table table = createTable();
    TableName name = table.getName();
    ColumnFamilyDescriptor added =
        ColumnFamilyDescriptorBuilder.newBuilder(bytes("h"))
            .setMaxVersions(5)
            .setMinVersions(1)
            .setTimeToLive(86_400)
            .setCompressionType(Compression.Algorithm.GZ)
            .setDataBlockEncoding(DataBlockEncoding.FAST_DIFF)
            .setBloomFilterType(BloomType.ROWCOL)
            .setBlocksize(16_384)
            .build();
    admin.addColumnFamily(name, added);
    admin.modifyColumnFamily(name, ColumnFamilyDescriptorBuilder.newBuilder(F).setMaxVersions(7).build());
    admin.deleteColumnFamily(name, G);
    admin.modifyTable(TableDescriptorBuilder.newBuilder(admin.getDescriptor(name)).setValue("owner", "me").build());

    TableDescriptor found = admin.getDescriptor(name);
    assertEquals(added.toString(), found.getColumnFamily(bytes("h")).toString());
    assertEquals(7, found.getColumnFamily(F).getMaxVersions());
    assertFalse(found.hasColumnFamily(G));
    assertEquals("me", found.getValue("owner"));
    table.put(new Put(Q).addColumn(bytes("h"), Q, Q));
    assertEquals(List.of("h:q=q"), Support.cells(table.get(new Get(Q))));
  }

  @Test
  public void namespaces() throws Exception {
    String name = Support.unique("space");
    NamespaceDescriptor namespace = NamespaceDescriptor.create(name).addConfiguration("team", "a").build();
    admin.createNamespace(namespace);
    assertThrows(NamespaceExistException.class, () -> admin.createNamespace(namespace));
    assertEquals("a", admin.getNamespaceDescriptor(name).getConfigurationValue("team"));
    assertTrue(List.of(admin.listNamespaces()).containsAll(List.of("default", "hbase", name)));

    TableDescriptor table = Support.descriptor(name + ":t");
    admin.createTable(table);
    connection.getTable(table.getTableName()).put(put("a", "v"));
    assertArrayEquals(new TableName[] {table.getTableName()}, admin.listTableNamesByNamespace(name));
    assertThrows(ConstraintException.class, () -> admin.deleteNamespace(name));
    admin.disableTable(table.getTableName());
    admin.deleteTable(table.getTableName());
    admin.deleteNamespace(name);
    assertThrows(NamespaceNotFoundException.class, () -> admin.getNamespaceDescriptor(name));
  }

  @Test
  public void regionsMergeAndSplitUnderACachedLocation() throws Exception {
    Table table = createTable("h", "p");
    TableName name = table.getName();
    table.put(List.of(put("a", "v"), put("i", "v"), put("q", "v"), put("z", "v")));
    admin.flush(name);
    admin.majorCompact(name);

    List<RegionInfo> regions = admin.getRegions(name);
    byte[][] neighbours = {regions.get(0).getEncodedNameAsBytes(), regions.get(1).getEncodedNameAsBytes()};
    admin.mergeRegionsAsync(neighbours, false).get();
    waitUntil("the regions merged", () -> starts(name).equals(List.of("", "p")));
    admin.split(name, bytes("t"));
    waitUntil("the region split", () -> starts(name).equals(List.of("", "p", "t")));

    table.put(put("u", "v"));
    assertEquals(List.of("a", "i", "q", "u", "z"), Support.rows(results(table, new Scan())));
  }

  @Test
  public void theClusterDescribesItself() throws Exception {
    TableName name = createTable().getName();
    ServerName holder = connection.getRegionLocator(name).getRegionLocation(Q).getServerName();
    ClusterMetrics metrics = admin.getClusterMetrics();
    assertEquals(Set.of(holder), metrics.getLiveServerMetrics().keySet());
    assertEquals(connection.getClusterId(), metrics.getClusterId());
    assertTrue(admin.getRegions(holder).containsAll(admin.getRegions(name)));

    assertTrue(admin.balancerSwitch(false, true));
    assertFalse(admin.isBalancerEnabled());
    assertFalse(admin.balancerSwitch(true, true));
  }

  private List<String> starts(TableName name) throws IOException {
    return admin.getRegions(name).stream().map(region -> Support.text(region.getStartKey())).toList();
  }
}
