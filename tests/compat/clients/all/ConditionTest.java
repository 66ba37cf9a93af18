package clients;

import static clients.Support.F;
import static clients.Support.G;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.put;
import static java.util.Arrays.asList;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.Table;
import org.junit.Before;
import org.junit.BeforeClass;
import org.junit.Test;

/** Conditional writes, whose answers clients before 2.4 read from another field than later ones. */
public class ConditionTest extends Connected {
  private static Table table;
  private byte[] row;

  @BeforeClass
  public static void createTable() throws IOException {
    table = newTable();
  }

  @Before
  public void storeARow() throws IOException {
    row = bytes(test.getMethodName());
    table.put(put(test.getMethodName(), "m"));
  }

  @Test
  public void checkAndPut() throws IOException {
    assertActsOnlyOnAMatch(new Put(row).addColumn(G, Q, bytes("new")), "f:q=m g:q=new");
  }

  @Test
  public void checkAndDelete() throws IOException {
    assertActsOnlyOnAMatch(new Delete(row).addColumns(F, Q), "");
  }

  @Test
  public void checkAndMutate() throws IOException {
    Put put = new Put(row).addColumn(G, Q, bytes("new"));
    assertActsOnlyOnAMatch(Api.together(put, new Delete(row).addColumns(F, Q)), "g:q=new");
  }

  @Test
  public void anAbsentCellIsCreatedOnce() throws IOException {
    assertTrue(Api.checkAnd(table, "EQUAL", null, put("absent", "first")));
    assertFalse(Api.checkAnd(table, "EQUAL", null, put("absent", "second")));
    assertEquals("f:q=first", cells(table.get(new Get(bytes("absent")))));
  }

  @Test
  public void theGivenValueStandsLeftOfTheOperator() throws IOException {
    List<String> held = new ArrayList<>();
    for (String operator : asList("LESS", "LESS_OR_EQUAL", "EQUAL", "NOT_EQUAL", "GREATER_OR_EQUAL", "GREATER")) {
      if (Api.checkAnd(table, operator, bytes("a"), new Put(row).addColumn(G, Q, bytes(operator)))) {
        held.add(operator);
      }
    }
    assertEquals(asList("LESS", "LESS_OR_EQUAL", "NOT_EQUAL"), held);
  }

  private void assertActsOnlyOnAMatch(Row action, String outcome) throws IOException {
    assertFalse(Api.checkAnd(table, "EQUAL", bytes("other"), action));
    assertFalse(Api.checkAnd(table, "EQUAL", null, action));
    assertEquals("f:q=m", cells(table.get(new Get(row))));
    assertTrue(Api.checkAnd(table, "EQUAL", bytes("m"), action));
    assertEquals(outcome, cells(table.get(new Get(row))));
  }
}
