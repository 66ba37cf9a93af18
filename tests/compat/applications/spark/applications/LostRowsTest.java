package applications;

import static org.junit.Assert.assertEquals;

import java.io.IOException;
import java.sql.Date;
import java.util.List;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.junit.Test;

/** On HBase the connector's filter loses rows that Spark selects when nothing is pushed down. Rangebase keeps them. */
public class LostRowsTest {
  private static void assertKept(String catalog, String clause) {
    DataFrameReader unfiltered = Spark.reader(catalog).option("hbase.spark.pushdown.columnfilter", false);
    List<String> right = Spark.sorted(unfiltered.load().where(clause));
    assertEquals(clause, 1, right.size());
    assertEquals(clause, Spark.ON_HBASE ? List.of() : right, Spark.sorted(Spark.reader(catalog).load().where(clause)));
  }

  private static String store(String table, String schema, Row... rows) {
    Dataset<Row> frame = Spark.frame(schema, List.of(rows));
    Spark.store(table, frame);
    return Spark.catalog(table, frame.schema());
  }

  @Test
  public void valuesThatTheFilterMisreads() {
    String catalog = store("spark_lost", "id string, tiny tinyint, day date, text string, zero double, nan float",
        RowFactory.create("lost", (byte) 9, Date.valueOf("2024-02-29"), "", -0.0, Float.intBitsToFloat(0xffc00000)),
        RowFactory.create("other", (byte) 1, Date.valueOf("2001-01-01"), "a", -1.0, 1f));
    for (String clause : List.of(
        "tiny > 5Y", "day > DATE'2020-01-01'", "text IS NULL", "zero = 0D", "zero >= 0D", "nan = float('NaN')")) {
      assertKept(catalog, clause);
    }
  }

  @Test
  public void aColumnWithAnOlderVersion() throws IOException {
    try (Table table = Spark.CONNECTION.getTable(Spark.create("spark_versions", 3))) {
      table.put(new Put(Bytes.toBytes("row")).addColumn(Spark.FAMILY, Bytes.toBytes("n"), 1, Bytes.toBytes(1)));
    }
    assertKept(store("spark_versions", "id string, n int", RowFactory.create("row", 2)), "n = 2");
  }

  @Test
  public void aPartOfACompositeKey() throws IOException {
    try (Table table = Spark.CONNECTION.getTable(Spark.create("spark_composite", 1))) {
      for (int first = 1; first <= 2; first++) {
        byte[] key = Bytes.add(Bytes.toBytes(first), Bytes.toBytes(0));
        table.put(new Put(key).addColumn(Spark.FAMILY, Bytes.toBytes("n"), Bytes.toBytes(first)));
      }
    }
    String catalog = """
        {"table": {"name": "spark_composite"}, "rowkey": "first:second", "columns": {
          "first": {"cf": "rowkey", "col": "first", "type": "int"},
          "second": {"cf": "rowkey", "col": "second", "type": "int"},
          "n": {"cf": "a", "col": "n", "type": "int"}}}""";
    assertKept(catalog, "first >= 2 AND second IS NOT NULL");
  }
}
