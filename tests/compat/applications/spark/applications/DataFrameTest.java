package applications;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.sql.Date;
import java.sql.Timestamp;
import java.util.List;
import java.util.Random;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.junit.BeforeClass;
import org.junit.Test;

/** Each query gives the same rows through the connector as on a plain DataFrame. */
public class DataFrameTest {
  private static final int ROWS = 400;
  private static final String SCHEMA = "id string, n int, flag boolean, tiny tinyint, small smallint, mid int, "
      + "big bigint, single float, wide double, text string, raw binary, day date, moment timestamp";

  private static Dataset<Row> plain;
  private static Dataset<Row> stored;

  @BeforeClass
  public static void write() {
    Random random = new Random(1);
    plain = Spark.frame(SCHEMA, IntStream.range(0, ROWS).mapToObj(n -> RowFactory.create(
        key(n),
        n,
        pick(random, true, false),
        pick(random, (byte) -3, (byte) 0, (byte) 7),
        pick(random, Short.MIN_VALUE, (short) -300, (short) -1, (short) 0, (short) 300, Short.MAX_VALUE),
        pick(random, Integer.MIN_VALUE, -70_000, -1, 0, 1, 70_000, Integer.MAX_VALUE),
        pick(random, Long.MIN_VALUE, -5_000_000_000L, -1L, 0L, 1L, 5_000_000_000L, Long.MAX_VALUE),
        pick(random, Float.NEGATIVE_INFINITY, -2.5f, -1f, 0f, 1f, 2.5f, Float.POSITIVE_INFINITY, Float.NaN),
        pick(random, Double.NEGATIVE_INFINITY, -2.5, -1.0, 0.0, 1.0, 2.5, Double.POSITIVE_INFINITY, Double.NaN),
        pick(random, "a", "ab", "abc", "b", "two words", "é", "日本"),
        pick(random, new byte[] {0}, new byte[] {1, 2}, new byte[] {-1}),
        pick(random, Date.valueOf("1960-05-01"), Date.valueOf("2024-02-29")),
        pick(random, Timestamp.valueOf("1960-05-01 01:02:03"), Timestamp.valueOf("2024-02-29 12:00:00.5")))).toList());
    stored = Spark.store("spark_frame", plain);
  }

  private static String key(int n) {
    return "%c%04d".formatted('a' + n % 26, n);
  }

  /** One of the values, or null. */
  private static Object pick(Random random, Object... values) {
    int index = random.nextInt(values.length + 1);
    return index == values.length ? null : values[index];
  }

  private static void assertSelects(String... clauses) {
    for (String clause : clauses) {
      int rows = Spark.assertSameRows(plain, stored, clause);
      assertTrue(clause + " should select some rows and not all", 0 < rows && rows < ROWS);
    }
  }

  private static void assertOrders(String column, String... literals) {
    for (String literal : literals) {
      for (String operator : List.of("=", "<", "<=", ">", ">=")) {
        assertSelects(column + " " + operator + " " + literal);
      }
    }
  }

  private static String chain(int terms, String gate, IntFunction<String> term) {
    return IntStream.range(0, terms).mapToObj(term).collect(Collectors.joining(gate));
  }

  @Test
  public void readsWhatItWroteToSeveralRegions() throws IOException {
    try (Admin admin = Spark.CONNECTION.getAdmin()) {
      int regions = admin.getRegions(TableName.valueOf("spark_frame")).size();
      assertTrue(regions >= 5);
      assertEquals(regions, stored.rdd().getNumPartitions());
    }
    assertEquals(Spark.sorted(plain), Spark.sorted(stored));
    assertEquals(ROWS, stored.count());
    assertEquals(Spark.sorted(plain.select("n", "text")), Spark.sorted(stored.select("n", "text")));
  }

  @Test
  public void comparesIntegers() {
    assertOrders("small", "-300S", "300S");
    assertOrders("mid", "-70000", "0");
    assertOrders("big", "-1L", "5000000000L");
    assertSelects("tiny = -3Y", "mid BETWEEN -1 AND 1", "mid <> 0", "big <=> 1L");
  }

  @Test
  public void comparesFloatingPointNumbers() {
    assertOrders("single", "-1F", "2.5F");
    assertOrders("wide", "-2.5D", "0D");
    assertSelects("wide = double('NaN')", "wide < double('NaN')", "single > float('Infinity')", "isnan(single)");
  }

  @Test
  public void comparesText() {
    assertOrders("text", "'ab'", "'é'");
    assertSelects("text = 'two words'", "text LIKE 'ab%'", "text LIKE '%b'", "text LIKE '%b%'", "text RLIKE '^a.$'");
  }

  /** The connector itself fails on any other comparison of a binary or a timestamp. */
  @Test
  public void comparesTheOtherTypes() {
    assertSelects("flag", "NOT flag", "flag > false", "raw = X'0102'", "day = DATE'2024-02-29'",
        "moment = TIMESTAMP'1960-05-01 01:02:03'");
  }

  @Test
  public void findsNulls() {
    assertSelects("text IS NULL", "mid IS NOT NULL", "mid IS NULL AND big IS NULL", "wide IS NULL OR wide < 0");
  }

  @Test
  public void joinsTests() {
    assertSelects(
        "mid > 0 AND big < 0",
        "mid > 0 OR big < 0",
        "(small < 0 OR text = 'a') AND (wide >= 1 OR flag) AND n > 20",
        "(small < 0 AND text = 'a') OR (wide >= 1 AND flag) OR n = 7",
        "NOT (mid > 0 OR text LIKE 'a%')",
        "text LIKE '%b' OR mid = 1",
        "id < 'c' OR mid = 1");
  }

  @Test
  public void takesLongListsAndChains() {
    assertSelects(
        "n IN (" + chain(3000, ", ", term -> "" + 3 * term) + ")",
        chain(2000, " OR ", term -> "n = " + 3 * term),
        chain(300, " OR ", term -> "(n > %d AND n < %d)".formatted(5 * term, 5 * term + 3)),
        chain(300, " AND ", term -> "(n < %d OR n > %d)".formatted(5 * term, 5 * term + 3)),
        chain(300, " OR ", term -> "id = '" + key(2 * term) + "'"),
        // Deeper than a filter may be.
        chain(40, "", term -> "n = %d OR (n > %d AND (".formatted(3 * term, 3 * term + 1)) + "flag" + "))".repeat(40));
  }

  @Test
  public void looksUpRowKeys() {
    assertOrders("id", "'" + key(12) + "'");
    assertSelects(
        "id IN ('%s', '%s', 'absent')".formatted(key(3), key(25)),
        "id = '%s' OR id = '%s' OR id = 'absent'".formatted(key(3), key(25)),
        "(id = '%s' OR id = '%s') AND n > 3".formatted(key(3), key(25)),
        "id >= 'c' AND id < 'r' AND mid < 0",
        "id < 'c' OR id > 'x'",
        "id LIKE 'm01%'");
    assertEquals(0, Spark.assertSameRows(plain, stored, "id = '%s' AND n = 4".formatted(key(3))));
  }

  @Test
  public void ordersSignedRowKeys() throws IOException {
    Spark.create("spark_signed", 1, Bytes.toBytes(10), Bytes.toBytes(-10));
    Dataset<Row> numbers =
        Spark.frame("id int, n int", IntStream.range(-30, 30).mapToObj(n -> RowFactory.create(n, n * n)).toList());
    Dataset<Row> table = Spark.store("spark_signed", numbers);
    for (String clause : List.of("id = -7", "id < 5", "id <= -12", "id > -12", "id >= 5", "id < -20 OR n = 4")) {
      assertTrue(clause, Spark.assertSameRows(numbers, table, clause) > 0);
    }
  }

  @Test
  public void takesTheConnectorsTuningOptions() {
    Dataset<Row> tuned = Spark.reader(Spark.catalog("spark_frame", plain.schema()))
        .option("hbase.spark.query.batchsize", 100)
        .option("hbase.spark.query.cachedrows", 7)
        .load().selectExpr(plain.columns());
    assertTrue(Spark.assertSameRows(plain, tuned, "mid > 0") > 0);
  }
}
