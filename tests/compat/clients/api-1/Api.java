package clients;

import static clients.Support.F;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.text;
import static clients.Support.waitUntil;
import static java.util.stream.Collectors.toList;

import java.io.IOException;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.hadoop.hbase.HColumnDescriptor;
import org.apache.hadoop.hbase.HRegionInfo;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.HTableDescriptor;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.CompareFilter.CompareOp;

/** The calls that later clients spell differently, for 1.x. */
@SuppressWarnings("deprecation")
final class Api {
  private Api() {}

  static Get allVersions(Get get) {
    return get.setMaxVersions();
  }

  static Scan allVersions(Scan scan) {
    return scan.setMaxVersions();
  }

  static Scan range(String start, String stop) {
    return new Scan(bytes(start), bytes(stop));
  }

  static Scan small(Scan scan) {
    return scan.setSmall(true);
  }

  static boolean isPartial(Result result) {
    return result.isPartial();
  }

  static boolean[] exist(Table table, List<Get> gets) throws IOException {
    return table.existsAll(gets);
  }

  static RowMutations together(Put put, Delete delete) throws IOException {
    RowMutations mutations = new RowMutations(put.getRow());
    mutations.add(put);
    mutations.add(delete);
    return mutations;
  }

  /** Acts if {@code value OPERATOR f:q}, or with a null value if there is no such cell. */
  static boolean checkAnd(Table table, String operator, byte[] value, Row action) throws IOException {
    CompareOp comparison = CompareOp.valueOf(operator);
    if (action instanceof Put) {
      return table.checkAndPut(action.getRow(), F, Q, comparison, value, (Put) action);
    } else if (action instanceof Delete) {
      return table.checkAndDelete(action.getRow(), F, Q, comparison, value, (Delete) action);
    }
    return table.checkAndMutate(action.getRow(), F, Q, comparison, value, (RowMutations) action);
  }

  static void create(Admin admin, TableName name, byte[][] splitKeys) throws IOException {
    HTableDescriptor table = new HTableDescriptor(name).addFamily(family("f", 3)).addFamily(family("g", 1));
    admin.createTable(table, splitKeys.length == 0 ? null : splitKeys);
  }

  /** Each family with the versions that it keeps, such as {@code f=3 g=1}. */
  static String families(Admin admin, TableName name) throws IOException {
    return admin.getTableDescriptor(name).getFamilies().stream()
        .map(family -> family.getNameAsString() + "=" + family.getMaxVersions())
        .collect(Collectors.joining(" "));
  }

  static List<TableName> described(Admin admin, Pattern pattern) throws IOException {
    return Arrays.stream(admin.listTables(pattern)).map(HTableDescriptor::getTableName).collect(toList());
  }

  static String attribute(Admin admin, TableName name, String key) throws IOException {
    return admin.getTableDescriptor(name).getValue(key);
  }

  static void setAttribute(Admin admin, TableName name, String key, String value) throws Exception {
    admin.modifyTable(name, new HTableDescriptor(admin.getTableDescriptor(name)).setValue(key, value));
    awaitChange(admin, name);
  }

  static void addFamily(Admin admin, TableName name, String family, int versions) throws Exception {
    admin.addColumn(name, family(family, versions));
    awaitChange(admin, name);
  }

  static void modifyFamily(Admin admin, TableName name, String family, int versions) throws Exception {
    admin.modifyColumn(name, family(family, versions));
    awaitChange(admin, name);
  }

  static void deleteFamily(Admin admin, TableName name, String family) throws Exception {
    admin.deleteColumn(name, bytes(family));
    awaitChange(admin, name);
  }

  static byte[] regionName(HRegionLocation location) {
    return location.getRegionInfo().getRegionName();
  }

  static List<String> regionsOf(Admin admin, TableName name) throws IOException {
    return names(admin.getTableRegions(name));
  }

  static List<String> regionsOn(Admin admin, ServerName server) throws IOException {
    return names(admin.getOnlineRegions(server));
  }

  static Collection<ServerName> liveServers(Admin admin) throws IOException {
    return admin.getClusterStatus().getServers();
  }

  static Collection<byte[]> regionsWithLoad(Admin admin, ServerName server) throws IOException {
    return admin.getClusterStatus().getLoad(server).getRegionsLoad().keySet();
  }

  static boolean switchBalancer(Admin admin, boolean on) throws IOException {
    return admin.setBalancerRunning(on, true);
  }

  static boolean balance(Admin admin) throws IOException {
    return admin.balancer();
  }

  private static void awaitChange(Admin admin, TableName name) throws Exception {
    waitUntil("every region had the change", () -> admin.getAlterStatus(name).getFirst() == 0);
  }

  private static HColumnDescriptor family(String name, int versions) {
    return new HColumnDescriptor(name).setMaxVersions(versions);
  }

  private static List<String> names(List<HRegionInfo> regions) {
    return regions.stream().map(region -> text(region.getRegionName())).collect(toList());
  }
}
