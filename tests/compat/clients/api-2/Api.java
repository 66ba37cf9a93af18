package clients;

import static clients.Support.F;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.text;
import static java.util.Arrays.asList;
import static java.util.stream.Collectors.toList;

import java.io.IOException;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptor;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;

/** The calls that 1.x spells differently, for 2.x and 3.0. */
final class Api {
  private Api() {}

  static Get allVersions(Get get) {
    return get.readAllVersions();
  }

  static Scan allVersions(Scan scan) {
    return scan.readAllVersions();
  }

  static Scan range(String start, String stop) {
    return new Scan().withStartRow(bytes(start)).withStopRow(bytes(stop));
  }

  static Scan small(Scan scan) {
    return scan.setReadType(Scan.ReadType.PREAD);
  }

  static boolean isPartial(Result result) {
    return result.mayHaveMoreCellsInRow();
  }

  static boolean[] exist(Table table, List<Get> gets) throws IOException {
    return table.exists(gets);
  }

  static RowMutations together(Put put, Delete delete) throws IOException {
    return RowMutations.of(asList(put, delete));
  }

  /** Acts if {@code value OPERATOR f:q}, or with a null value if there is no such cell. */
  @SuppressWarnings("deprecation") // Its successor came with 2.4.
  static boolean checkAnd(Table table, String operator, byte[] value, Row action) throws IOException {
    Table.CheckAndMutateBuilder column = table.checkAndMutate(action.getRow(), F).qualifier(Q);
    Table.CheckAndMutateBuilder check =
        value == null ? column.ifNotExists() : column.ifMatches(CompareOperator.valueOf(operator), value);
    if (action instanceof Put) {
      return check.thenPut((Put) action);
    }
    return action instanceof Delete ? check.thenDelete((Delete) action) : check.thenMutate((RowMutations) action);
  }

  static void create(Admin admin, TableName name, byte[][] splitKeys) throws IOException {
    TableDescriptor table =
        TableDescriptorBuilder.newBuilder(name).setColumnFamilies(asList(family("f", 3), family("g", 1))).build();
    if (splitKeys.length == 0) {
      admin.createTable(table);
    } else {
      admin.createTable(table, splitKeys);
    }
  }

  /** Each family with the versions that it keeps, such as {@code f=3 g=1}. */
  static String families(Admin admin, TableName name) throws IOException {
    return Arrays.stream(admin.getDescriptor(name).getColumnFamilies())
        .map(family -> family.getNameAsString() + "=" + family.getMaxVersions())
        .collect(Collectors.joining(" "));
  }

  static List<TableName> described(Admin admin, Pattern pattern) throws IOException {
    return admin.listTableDescriptors(pattern).stream().map(TableDescriptor::getTableName).collect(toList());
  }

  static String attribute(Admin admin, TableName name, String key) throws IOException {
    return admin.getDescriptor(name).getValue(key);
  }

  static void setAttribute(Admin admin, TableName name, String key, String value) throws IOException {
    admin.modifyTable(TableDescriptorBuilder.newBuilder(admin.getDescriptor(name)).setValue(key, value).build());
  }

  static void addFamily(Admin admin, TableName name, String family, int versions) throws IOException {
    admin.addColumnFamily(name, family(family, versions));
  }

  static void modifyFamily(Admin admin, TableName name, String family, int versions) throws IOException {
    admin.modifyColumnFamily(name, family(family, versions));
  }

  static void deleteFamily(Admin admin, TableName name, String family) throws IOException {
    admin.deleteColumnFamily(name, bytes(family));
  }

  static byte[] regionName(HRegionLocation location) {
    return location.getRegion().getRegionName();
  }

  static List<String> regionsOf(Admin admin, TableName name) throws IOException {
    return names(admin.getRegions(name));
  }

  static List<String> regionsOn(Admin admin, ServerName server) throws IOException {
    return names(admin.getRegions(server));
  }

  static Collection<ServerName> liveServers(Admin admin) throws IOException {
    return admin.getClusterMetrics().getLiveServerMetrics().keySet();
  }

  static Collection<byte[]> regionsWithLoad(Admin admin, ServerName server) throws IOException {
    return admin.getClusterMetrics().getLiveServerMetrics().get(server).getRegionMetrics().keySet();
  }

  static boolean switchBalancer(Admin admin, boolean on) throws IOException {
    return admin.balancerSwitch(on, true);
  }

  static boolean balance(Admin admin) throws IOException {
    return admin.balance();
  }

  private static ColumnFamilyDescriptor family(String name, int versions) {
    return ColumnFamilyDescriptorBuilder.newBuilder(bytes(name)).setMaxVersions(versions).build();
  }

  private static List<String> names(List<RegionInfo> regions) {
    return regions.stream().map(region -> text(region.getRegionName())).collect(toList());
  }
}
