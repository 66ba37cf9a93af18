package applications;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.net.InetAddress;
import java.util.List;
import java.util.Objects;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.io.ImmutableBytesWritable;
import org.apache.hadoop.hbase.mapreduce.TableInputFormat;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.mapreduce.InputSplit;
import org.apache.hadoop.mapreduce.Job;
import org.apache.spark.api.java.JavaRDD;
import org.junit.Test;

/** The ways to a table beside DataFrames. */
public class RddTest {
  private static final int ROWS = 3000;
  private static final byte[] COLUMN = Bytes.toBytes("n");

  private static List<Integer> range(int from, int until) {
    return IntStream.range(from, until).boxed().toList();
  }

  private static JavaRDD<Integer> numbers(int from, int until) {
    return Spark.CONTEXT.parallelize(range(from, until), 4);
  }

  private static Integer number(Result row) {
    return row.isEmpty() ? null : Bytes.toInt(row.getValue(Bytes.toBytes("a"), COLUMN));
  }

  /** Three regions, in which each number is a row's key and its value. */
  private static TableName filled(String name) throws IOException {
    TableName table = Spark.create(name, 1, Bytes.toBytes(1000), Bytes.toBytes(2000));
    Spark.HBASE.bulkPut(numbers(0, ROWS), table,
        n -> new Put(Bytes.toBytes(n)).addColumn(Bytes.toBytes("a"), COLUMN, Bytes.toBytes(n)));
    return table;
  }

  private static void flush(TableName table) throws IOException {
    try (Admin admin = Spark.CONNECTION.getAdmin()) {
      admin.flush(table);
    }
  }

  private static JavaRDD<Integer> scan(TableName table, Scan scan) {
    return Spark.HBASE.hbaseRDD(table, scan, row -> number(row._2()));
  }

  @Test
  public void putsScansGetsAndDeletesInBulk() throws IOException {
    TableName table = filled("spark_bulk");
    if (Spark.ON_HBASE) {
      // There only files count towards a split's length, so Spark would see no rows yet.
      flush(table);
    }
    JavaRDD<Integer> all = scan(table, new Scan());
    assertEquals(3, all.getNumPartitions());
    assertEquals(range(0, ROWS), all.collect());
    Scan middle = new Scan().withStartRow(Bytes.toBytes(900)).withStopRow(Bytes.toBytes(1100));
    assertEquals(range(900, 1100), scan(table, middle).collect());

    Spark.HBASE.bulkDelete(numbers(0, 1500), table, n -> new Delete(Bytes.toBytes(n)), 100);
    JavaRDD<Integer> got =
        Spark.HBASE.bulkGet(table, 100, numbers(0, ROWS + 10), n -> new Get(Bytes.toBytes(n)), RddTest::number);
    assertEquals(range(1500, ROWS), got.filter(Objects::nonNull).collect());
    assertEquals(range(1500, ROWS), scan(table, new Scan()).collect());
  }

  /** Spark leaves out a split of length 0. */
  @Test
  public void smallRegionsHaveSplitsWithALengthAndALocation() throws IOException, InterruptedException {
    TableName table = filled("spark_splits");
    flush(table);
    Configuration configuration = Spark.configuration();
    configuration.set(TableInputFormat.INPUT_TABLE, table.getNameAsString());
    TableInputFormat format = new TableInputFormat();
    format.setConf(configuration);
    List<InputSplit> splits = format.getSplits(Job.getInstance(configuration));
    assertEquals(3, splits.size());
    for (InputSplit split : splits) {
      assertTrue(split + " has no length", split.getLength() > 0);
      assertEquals(1, split.getLocations().length);
      assertTrue(split.toString(), InetAddress.getByName(split.getLocations()[0]).isLoopbackAddress());
    }
    JavaRDD<Integer> all = Spark.CONTEXT
        .newAPIHadoopRDD(configuration, TableInputFormat.class, ImmutableBytesWritable.class, Result.class)
        .map(row -> number(row._2()));
    assertEquals(range(0, ROWS), all.collect());
  }
}
