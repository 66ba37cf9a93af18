package clients;

import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.keys;
import static clients.Support.put;
import static clients.Support.results;
import static clients.Support.rows;
import static clients.Support.text;
import static clients.Support.unique;
import static clients.Support.waitUntil;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.VersionInfo;

/** What every version of the client can do. Bytes are written as HBase's shell writes them, with {@code \xNN}. */
public final class Support {
  public static final byte[] F = bytes("f");
  public static final byte[] G = bytes("g");
  public static final byte[] Q = bytes("q");
  private static final AtomicLong NAMES = new AtomicLong(System.currentTimeMillis());

  private Support() {}

  /** The client's defaults, but polling sooner for the end of a change, and more often to make up for that. */
  public static Configuration configuration(String zookeeper) {
    Configuration configuration = HBaseConfiguration.create();
    configuration.set("hbase.zookeeper.quorum", zookeeper);
    // From 3.0 on the client by default asks no ZooKeeper.
    if (VersionInfo.getVersion().startsWith("3.")) {
      configuration.set("hbase.client.bootstrap.servers", System.getProperty("rpc"));
    }
    configuration.setInt("hbase.client.pause", 20);
    configuration.setInt("hbase.client.retries.number", 20);
    return configuration;
  }

  public static byte[] bytes(String text) {
    return Bytes.toBytesBinary(text);
  }

  public static byte[][] keys(String... texts) {
    return Arrays.stream(texts).map(Support::bytes).toArray(byte[][]::new);
  }

  public static String text(byte[] bytes) {
    return Bytes.toStringBinary(bytes);
  }

  public static String unique(String stem) {
    return stem + "_" + NAMES.incrementAndGet();
  }

  public static Put put(String row, String value) {
    return new Put(bytes(row)).addColumn(F, Q, bytes(value));
  }

  public static String column(Cell cell) {
    return text(CellUtil.cloneFamily(cell)) + ":" + text(CellUtil.cloneQualifier(cell));
  }

  /** Such as {@code f:a=1 f:b=2}. */
  public static String cells(Result result) {
    Stream<Cell> cells = result.isEmpty() ? Stream.empty() : result.listCells().stream();
    return cells.map(cell -> column(cell) + "=" + text(CellUtil.cloneValue(cell))).collect(Collectors.joining(" "));
  }

  public static List<Result> results(Table table, Scan scan) throws IOException {
    List<Result> results = new ArrayList<>();
    try (ResultScanner scanner = table.getScanner(scan)) {
      for (Result result = scanner.next(); result != null; result = scanner.next()) {
        results.add(result);
      }
    }
    return results;
  }

  /** The keys, with spaces between them. */
  public static String rows(List<Result> results) {
    return results.stream().map(result -> text(result.getRow())).collect(Collectors.joining(" "));
  }

  public static void waitUntil(String what, Callable<Boolean> holds) throws Exception {
    long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(1);
    while (!holds.call()) {
      if (System.nanoTime() > deadline) {
        throw new AssertionError("waited in vain until " + what);
      }
      Thread.sleep(50);
    }
  }
}
