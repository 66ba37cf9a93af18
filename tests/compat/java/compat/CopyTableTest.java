package compat;

import static compat.Support.bytes;
import static org.junit.Assert.assertEquals;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.mapreduce.CopyTable;
import org.apache.hadoop.util.ToolRunner;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TemporaryFolder;

/**
 * Follows "Moving an application" in docs/hbase.md, there and back. The properties {@code hbase} and {@code zookeeper}
 * name the two systems' ZooKeeper ports, and Rangebase already has the table.
 */
public class CopyTableTest {
  private static final TableName EVENTS = TableName.valueOf("events");
  private static final TableName RETURNED = TableName.valueOf("returned");
  private static final int ROWS = 1000;
  private static final int VERSIONS = 5;
  private static final long LATER = 1_000_000;

  @Rule public final TemporaryFolder scratch = new TemporaryFolder();
  private final String hbaseQuorum = System.getProperty("hbase");
  private final String rangebaseQuorum = System.getProperty("zookeeper");
  private final Random random = new Random(1);

  @Test
  public void binaryKeysVersionsAndTimestampsSurviveBothWays() throws Exception {
    try (Connection hbase = ConnectionFactory.createConnection(WayIn.throughZooKeeper(hbaseQuorum));
        Connection rangebase = ConnectionFactory.createConnection(WayIn.throughZooKeeper(rangebaseQuorum));
        Admin admin = hbase.getAdmin()) {
      for (TableName name : List.of(EVENTS, RETURNED)) {
        TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(name)
            .setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(bytes("d")).setMaxVersions(VERSIONS).build())
            .setColumnFamily(ColumnFamilyDescriptorBuilder.of("m"));
        admin.createTable(table.build(), Support.keys("\\x80"));
      }
      Table source = hbase.getTable(EVENTS);
      fill(source, 0);
      copy(hbaseQuorum, rangebaseQuorum);
      assertEquals(everything(source), everything(rangebase.getTable(EVENTS)));

      fill(source, LATER);
      copy(hbaseQuorum, rangebaseQuorum, "--starttime=" + LATER);
      List<String> expected = everything(source);
      assertEquals(2 * ROWS * (VERSIONS + 1), expected.size());
      assertEquals(expected, everything(rangebase.getTable(EVENTS)));

      copy(rangebaseQuorum, hbaseQuorum, "--new.name=" + RETURNED);
      assertEquals(expected, everything(hbase.getTable(RETURNED)));
    }
  }

  private void fill(Table table, long since) throws IOException {
    List<Put> puts = new ArrayList<>();
    for (int row = 0; row < ROWS; row++) {
      Put put = new Put(noise(8)).addColumn(bytes("m"), noise(0), since + row, noise(row % 50));
      byte[] qualifier = noise(3);
      for (int version = 0; version < VERSIONS; version++) {
        put.addColumn(bytes("d"), qualifier, since + row + 1000 * version, noise(20));
      }
      puts.add(put);
    }
    table.put(puts);
  }

  private byte[] noise(int length) {
    byte[] noise = new byte[length];
    random.nextBytes(noise);
    return noise;
  }

  private void copy(String from, String to, String... flags) throws Exception {
    Configuration configuration = WayIn.throughZooKeeper(from);
    String folder = scratch.newFolder().getPath();
    configuration.set("hadoop.tmp.dir", folder);
    configuration.set("mapreduce.jobtracker.staging.root.dir", folder);
    configuration.setInt("mapreduce.client.completion.pollinterval", 100);
    List<String> arguments = new ArrayList<>(List.of(flags));
    arguments.addAll(List.of("--versions=" + VERSIONS, "--peer.adr=" + to + ":/hbase", EVENTS.getNameAsString()));
    assertEquals(0, ToolRunner.run(configuration, new CopyTable(), arguments.toArray(String[]::new)));
  }

  private static List<String> everything(Table table) throws IOException {
    return Support.results(table, new Scan().readAllVersions()).stream()
        .flatMap(result -> result.listCells().stream())
        .map(cell -> Support.text(CellUtil.cloneRow(cell)) + " " + Support.column(cell) + "@" + cell.getTimestamp() + "="
            + Support.text(CellUtil.cloneValue(cell)))
        .toList();
  }
}
