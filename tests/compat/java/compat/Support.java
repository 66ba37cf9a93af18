package compat;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.util.Bytes;

/** Bytes are written here as HBase's shell writes them, with {@code \xNN}. */
final class Support {
  static final byte[] F = bytes("f");
  static final byte[] G = bytes("g");
  static final byte[] Q = bytes("q");
  private static final AtomicInteger NAMES = new AtomicInteger();

  private Support() {}

  static byte[] bytes(String text) {
    return Bytes.toBytesBinary(text);
  }

  static byte[][] keys(String... texts) {
    return Arrays.stream(texts).map(Support::bytes).toArray(byte[][]::new);
  }

  static String text(byte[] bytes) {
    return Bytes.toStringBinary(bytes);
  }

  static String unique(String stem) {
    return stem + "_" + ProcessHandle.current().pid() + "_" + NAMES.incrementAndGet();
  }

  /** Family f keeps three versions, and g one. */
  static TableDescriptor descriptor(String name) {
    return TableDescriptorBuilder.newBuilder(TableName.valueOf(name))
        .setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(F).setMaxVersions(3).build())
        .setColumnFamily(ColumnFamilyDescriptorBuilder.of(G))
        .build();
  }

  static Put put(String row, String value) {
    return new Put(bytes(row)).addColumn(F, Q, bytes(value));
  }

  static String column(Cell cell) {
    return text(CellUtil.cloneFamily(cell)) + ":" + text(CellUtil.cloneQualifier(cell));
  }

  /** Each cell as {@code family:qualifier=value}. */
  static List<String> cells(Result result) {
    List<Cell> cells = result.isEmpty() ? List.of() : result.listCells();
    return cells.stream().map(cell -> column(cell) + "=" + text(CellUtil.cloneValue(cell))).toList();
  }

  static List<Result> results(Table table, Scan scan) throws IOException {
    List<Result> results = new ArrayList<>();
    try (ResultScanner scanner = table.getScanner(scan)) {
      for (Result result = scanner.next(); result != null; result = scanner.next()) {
        results.add(result);
      }
    }
    return results;
  }

  static List<String> rows(List<Result> results) {
    return results.stream().map(result -> text(result.getRow())).toList();
  }

  /** Runs a command of Rangebase's own on the cluster under test, and returns what it printed. */
  static String rangebase(String... arguments) throws Exception {
    List<String> command = new ArrayList<>(List.of(System.getProperty("rangebase.binary"), "--cluster"));
    command.add(System.getProperty("rangebase.cluster"));
    command.addAll(List.of(arguments));
    Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
    String output = new String(process.getInputStream().readAllBytes());
    if (process.waitFor() != 0) {
      throw new AssertionError(output);
    }
    return output;
  }

  static void waitUntil(String what, Callable<Boolean> holds) throws Exception {
    long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(3);
    while (!holds.call()) {
      if (System.nanoTime() > deadline) {
        throw new AssertionError("waited in vain until " + what);
      }
      Thread.sleep(50);
    }
  }
}
