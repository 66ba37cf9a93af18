package clients;

import static clients.Support.G;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.keys;
import static clients.Support.put;
import static clients.Support.results;
import static clients.Support.rows;
import static clients.Support.unique;
import static clients.Support.waitUntil;
import static java.util.Arrays.asList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.Arrays;
import java.util.regex.Pattern;
import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.NamespaceExistException;
import org.apache.hadoop.hbase.NamespaceNotFoundException;
import org.apache.hadoop.hbase.TableExistsException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotDisabledException;
import org.apache.hadoop.hbase.TableNotEnabledException;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.junit.Test;

public class TableAdminTest extends Connected {
  @Test
  public void aTableIsCreatedListedAndDescribed() throws IOException {
    TableName name = TableName.valueOf(unique("created"));
    assertFalse(admin.tableExists(name));
    Api.create(admin, name, keys("m"));
    assertTrue(admin.tableExists(name));
    assertTrue(admin.isTableAvailable(name));
    assertTrue(asList(admin.listTableNames()).contains(name));
    Pattern pattern = Pattern.compile(name.getNameAsString());
    assertEquals(asList(name), asList(admin.listTableNames(pattern)));
    assertEquals(asList(name), Api.described(admin, pattern));
    assertEquals("f=3 g=1", Api.families(admin, name));
    assertEquals(2, Api.regionsOf(admin, name).size());
    assertThrows(TableExistsException.class, () -> Api.create(admin, name, keys()));
  }

  @Test
  public void aMissingTableIsNamed() {
    TableName name = TableName.valueOf(unique("missing"));
    assertThrows(TableNotFoundException.class, () -> Api.families(admin, name));
    assertThrows(TableNotFoundException.class, () -> admin.disableTable(name));
    assertThrows(TableNotFoundException.class, () -> admin.deleteTable(name));
    assertThrows(TableNotFoundException.class, () -> admin.isTableEnabled(name));
  }

  @Test
  public void familiesAndAttributesChange() throws Exception {
    Table table = newTable();
    TableName name = table.getName();
    table.put(put("a", "1").addColumn(G, Q, bytes("2")));
    Api.addFamily(admin, name, "h", 2);
    Api.modifyFamily(admin, name, "f", 5);
    Api.deleteFamily(admin, name, "g");
    Api.setAttribute(admin, name, "owner", "tests");
    assertEquals("f=5 h=2", Api.families(admin, name));
    assertEquals("tests", Api.attribute(admin, name, "owner"));
    table.put(new Put(bytes("a")).addColumn(bytes("h"), Q, bytes("3")));
    assertEquals("f:q=1 h:q=3", cells(table.get(new Get(bytes("a")))));
  }

  @Test
  public void aTableIsDisabledAndEnabled() throws IOException {
    Table table = newTable();
    TableName name = table.getName();
    table.put(put("a", "1"));
    assertEquals("enabled", state(name));
    assertThrows(TableNotDisabledException.class, () -> admin.enableTable(name));
    admin.disableTable(name);
    assertEquals("disabled", state(name));
    assertThrows(TableNotEnabledException.class, () -> admin.disableTable(name));
    assertCause("TableNotEnabledException", assertThrows(IOException.class, () -> table.get(new Get(bytes("a")))));
    admin.enableTable(name);
    assertEquals("enabled", state(name));
    assertEquals("a", rows(results(table, new Scan())));
  }

  @Test
  public void truncationKeepsOrDropsTheSplits() throws Exception {
    Table table = newTable("m");
    for (boolean keep : new boolean[] {true, false}) {
      table.put(asList(put("a", "1"), put("z", "2")));
      admin.disableTable(table.getName());
      admin.truncateTable(table.getName(), keep);
      assertEquals("enabled", state(table.getName()));
      assertEquals(keep ? 2 : 1, Api.regionsOf(admin, table.getName()).size());
      assertEquals("", rows(results(table, new Scan())));
    }
  }

  @Test
  public void onlyADisabledTableIsDeleted() throws IOException {
    TableName name = newTable().getName();
    assertThrows(TableNotDisabledException.class, () -> admin.deleteTable(name));
    admin.disableTable(name);
    admin.deleteTable(name);
    assertFalse(admin.tableExists(name));
  }

  @Test
  public void aNamespaceHoldsTables() throws Exception {
    String space = unique("space");
    admin.createNamespace(NamespaceDescriptor.create(space).addConfiguration("owner", "first").build());
    // 1.x does not wait for a change of a namespace.
    waitUntil("it was there", () -> isListed(space) && isFound(space));
    assertThrows(NamespaceExistException.class, () -> admin.createNamespace(NamespaceDescriptor.create(space).build()));
    assertEquals("first", admin.getNamespaceDescriptor(space).getConfigurationValue("owner"));
    admin.modifyNamespace(NamespaceDescriptor.create(space).addConfiguration("owner", "second").build());
    waitUntil("it had changed", () -> admin.getNamespaceDescriptor(space).getConfigurationValue("owner").equals("second"));

    TableName name = TableName.valueOf(space, "inside");
    Api.create(admin, name, keys());
    assertEquals(asList(name), asList(admin.listTableNamesByNamespace(space)));
    try (Table table = connection.getTable(name)) {
      table.put(put("a", "1"));
      assertEquals("a", rows(results(table, new Scan())));
    }
    admin.disableTable(name);
    admin.deleteTable(name);
    admin.deleteNamespace(space);
    waitUntil("it was gone", () -> !isListed(space) && !isFound(space));
  }

  private static boolean isListed(String space) throws IOException {
    return Arrays.stream(admin.listNamespaceDescriptors()).anyMatch(listed -> listed.getName().equals(space));
  }

  private static boolean isFound(String space) throws IOException {
    try {
      return admin.getNamespaceDescriptor(space).getName().equals(space);
    } catch (NamespaceNotFoundException missing) {
      return false;
    }
  }

  private static String state(TableName name) throws IOException {
    return (admin.isTableEnabled(name) ? "enabled" : "") + (admin.isTableDisabled(name) ? "disabled" : "");
  }
}
