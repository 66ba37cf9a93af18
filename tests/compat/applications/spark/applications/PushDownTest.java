package applications;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;
import static org.junit.Assume.assumeFalse;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Random;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.spark.ByteArrayComparable;
import org.apache.hadoop.hbase.spark.DynamicLogicExpressionBuilder;
import org.apache.hadoop.hbase.spark.SparkSQLPushDownFilter;
import org.apache.hadoop.hbase.spark.datasources.NaiveEncoder;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.BeforeClass;
import org.junit.Test;

/**
 * Spark tests each row again, which would hide a filter that passes too many. So these tests send the filter
 * themselves, and expect the cells that its own class passes. The values avoid the cases of {@link LostRowsTest}.
 */
public class PushDownTest {
  private record Field(String name, String family, int type, List<byte[]> values) {}

  private static final Field KEY = new Field("key", "", 2, new ArrayList<>());
  private static final List<Field> FIELDS = List.of(
      KEY,
      field("flag", "a", 0, false, true),
      field("small", "b", 1, Short.MIN_VALUE, (short) -256, (short) -1, (short) 0, (short) 255, Short.MAX_VALUE),
      field("mid", "a", 2, -70_000, -1, 0, 1, Integer.MAX_VALUE),
      field("big", "b", 3, -(1L << 32), -1L, 0L, 1L, 1L << 32, Long.MAX_VALUE),
      field("single", "a", 4, Float.NEGATIVE_INFINITY, -2f, -Float.MIN_VALUE, 0f, 2f, Float.MAX_VALUE, Float.NaN),
      field("wide", "b", 5, -Double.MAX_VALUE, -2.0, 0.0, Double.MIN_VALUE, Double.POSITIVE_INFINITY, Double.NaN),
      field("text", "a", 6, "a", "a\0", "ab", "b", "é"));
  private static final List<String> COMMANDS =
      List.of("==", "!=", "<", "<=", ">", ">=", "startsWith", "isNull", "isNotNull", "Pass");

  private static Table table;
  private static List<Result> rows;

  private final Random random = new Random(1);
  private final List<byte[]> operands = new ArrayList<>();

  private static Field field(String name, String family, int type, Object... values) {
    return new Field(name, family, type, Arrays.stream(values).map(PushDownTest::bytes).toList());
  }

  private static byte[] bytes(Object value) {
    return value instanceof Boolean flag ? Bytes.toBytes(flag)
        : value instanceof Short number ? Bytes.toBytes(number)
        : value instanceof Integer number ? Bytes.toBytes(number)
        : value instanceof Long number ? Bytes.toBytes(number)
        : value instanceof Float number ? Bytes.toBytes(number)
        : value instanceof Double number ? Bytes.toBytes(number)
        : Bytes.toBytes((String) value);
  }

  @BeforeClass
  public static void write() throws IOException {
    table = Spark.CONNECTION.getTable(Spark.create("spark_filter", 1, bytes(10), bytes(-10)));
    Random random = new Random(2);
    for (int key = -30; key < 30; key++) {
      KEY.values.add(bytes(key));
      Put put = new Put(bytes(key)).addColumn(bytes("b"), bytes("untested"), bytes(key));
      for (Field field : FIELDS) {
        if (field != KEY && random.nextInt(5) > 0) {
          put.addColumn(bytes(field.family), bytes(field.name), pick(random, field.values));
        }
      }
      table.put(put);
    }
    rows = scan(new Scan());
    assertEquals(60, rows.size());
  }

  private static <T> T pick(Random random, List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  private static List<Result> scan(Scan scan) throws IOException {
    List<Result> results = new ArrayList<>();
    try (ResultScanner scanner = table.getScanner(scan)) {
      for (Result result = scanner.next(); result != null; result = scanner.next()) {
        results.add(result);
      }
    }
    return results;
  }

  private String expression(int depth) {
    if (depth > 0 && random.nextInt(4) > 0) {
      return "( %s %s %s )".formatted(expression(depth - 1), pick(random, List.of("AND", "OR")), expression(depth - 1));
    }
    Field field = pick(random, FIELDS);
    String command = pick(random, COMMANDS);
    if (command.equals("Pass")) {
      return "dummy Pass -1";
    }
    if (command.startsWith("is")) {
      return field.name + " " + command;
    }
    byte[] value = pick(random, field.values);
    operands.add(command.matches("[<>]=?") ? Bytes.add(new byte[] {(byte) field.type}, value) : value);
    return field.name + " " + command + " " + (operands.size() - 1);
  }

  private SparkSQLPushDownFilter filter(String expression, String encoder) {
    HashMap<ByteArrayComparable, HashMap<ByteArrayComparable, String>> names = new HashMap<>();
    for (Field field : FIELDS) {
      names.computeIfAbsent(comparable(field.family), family -> new HashMap<>())
          .put(comparable(field.name), field.name);
    }
    return new SparkSQLPushDownFilter(DynamicLogicExpressionBuilder.build(expression, new NaiveEncoder()),
        operands.toArray(byte[][]::new), names, encoder);
  }

  private static ByteArrayComparable comparable(String text) {
    return new ByteArrayComparable(bytes(text), 0, -1);
  }

  private static boolean passes(SparkSQLPushDownFilter filter, Result row) throws IOException {
    for (Cell cell : row.rawCells()) {
      filter.filterCell(cell);
    }
    return !filter.filterRow();
  }

  private static List<String> spelled(List<Result> results) {
    return results.stream().filter(result -> !result.isEmpty()).map(Result::toString)
        .map(cells -> cells.replaceAll("/seqid=\\d+", "")).toList();
  }

  @Test
  public void scansAndGetsPassWhatTheFiltersOwnClassPasses() throws IOException {
    int selective = 0;
    for (int round = 0; round < 500; round++) {
      operands.clear();
      String expression = expression(round % 5);
      SparkSQLPushDownFilter filter = filter(expression, NaiveEncoder.class.getName());
      List<Result> expected = new ArrayList<>();
      for (Result row : rows) {
        if (passes(filter, row)) {
          expected.add(row);
        }
      }
      String message = expression + " with " + operands.stream().map(Bytes::toStringBinary).toList();
      assertEquals(message, spelled(expected), spelled(scan(new Scan().setFilter(filter))));
      List<Get> gets = rows.stream().map(row -> new Get(row.getRow()).setFilter(filter)).toList();
      assertEquals(message, spelled(expected), spelled(List.of(table.get(gets))));
      selective += expected.isEmpty() || expected.size() == rows.size() ? 0 : 1;
    }
    assertTrue("only " + selective + " expressions told rows apart", selective > 250);
  }

  @Test
  public void aCustomEncoderIsRefusedByName() {
    assumeFalse("HBase loads it, or else takes the default", Spark.ON_HBASE);
    Scan scan = new Scan().setFilter(filter("text isNull", "com.example.OwnEncoder"));
    String refusal = assertThrows(IOException.class, () -> scan(scan)).getMessage();
    assertTrue(refusal, refusal.contains("the Spark encoder com.example.OwnEncoder"));
  }
}
