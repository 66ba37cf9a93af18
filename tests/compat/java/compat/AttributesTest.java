package compat;

import static compat.Support.F;
import static compat.Support.Q;
import static compat.Support.put;
import static compat.Support.rangebase;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.util.List;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.junit.Test;

/** Where Rangebase does not do what a descriptor asks, it says so. */
public class AttributesTest extends OneWayIn {
  @Test
  public void describeNamesTheAttributesThatHaveNoEffect() throws Exception {
    TableName name = TableName.valueOf(Support.unique("idle"));
    admin.createTable(TableDescriptorBuilder.newBuilder(name)
        .setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(F).setScope(1).setInMemory(false).build())
        .setCompactionEnabled(false)
        .setSplitEnabled(false)
        .build());
    assertEquals(1, admin.getDescriptor(name).getColumnFamily(F).getScope());
    String description = rangebase("describe", name.getNameAsString());
    assertTrue(description, description.contains(" COMPACTION_ENABLED, f:REPLICATION_SCOPE (kept, with no effect)"));
    assertTrue(description, description.contains("off, by SPLIT_ENABLED"));
    rangebase("drop", name.getNameAsString(), "--yes");
  }

  @Test
  public void aSplitKeyMustFitARegionsName() throws Exception {
    TableDescriptor descriptor = Support.descriptor(Support.unique("long"));
    byte[][] tooLong = Support.keys("k".repeat(32_760));
    Exception refusal = assertThrows(DoNotRetryIOException.class, () -> admin.createTable(descriptor, tooLong));
    assertTrue(refusal.getMessage(), refusal.getMessage().contains("32760 bytes; the limit is"));
    assertFalse(admin.tableExists(descriptor.getTableName()));

    Table table = createTable("k".repeat(32_600));
    assertThrows(DoNotRetryIOException.class, () -> admin.split(table.getName(), tooLong[0]));
    table.put(List.of(put("a", "v"), put("q", "v")));
    assertEquals(2, admin.getRegions(table.getName()).size());
    assertTrue(table.exists(new Get(Q)));
  }

  @Test
  public void aTableThatWasGivenALongerOneElsewhereIsStillListedAndWritten() throws Exception {
    String name = Support.unique("longer");
    rangebase("create", name, "f", "--split-at", "k".repeat(32_760));
    assertEquals(2, admin.getRegions(TableName.valueOf(name)).size());
    Table table = connection.getTable(TableName.valueOf(name));
    table.put(List.of(put("a", "v"), put("q", "v")));
    assertTrue(table.exists(new Get(Q)));
    rangebase("drop", name, "--yes");
  }
}
