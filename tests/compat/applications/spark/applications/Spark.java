package applications;

import static org.junit.Assert.assertEquals;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.spark.JavaHBaseContext;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.DataFrameReader;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;

/** The one Spark session and the one connection that the tests share. */
final class Spark {
  static final boolean ON_HBASE = Boolean.getBoolean("on.hbase");
  static final byte[] FAMILY = Bytes.toBytes("a");
  private static final String CONNECTOR = "org.apache.hadoop.hbase.spark";

  static final SparkSession SESSION = SparkSession.builder()
      .master("local[2]")
      .config("spark.driver.host", "127.0.0.1")
      .config("spark.ui.enabled", false)
      .getOrCreate();
  static final JavaSparkContext CONTEXT = new JavaSparkContext(SESSION.sparkContext());
  /** The connector reads its settings from the newest of these. */
  static final JavaHBaseContext HBASE = new JavaHBaseContext(CONTEXT, configuration());
  static final Connection CONNECTION = connect();

  private Spark() {}

  static Configuration configuration() {
    Configuration configuration = HBaseConfiguration.create();
    configuration.set("hbase.zookeeper.quorum", System.getProperty("zookeeper"));
    return configuration;
  }

  private static Connection connect() {
    try {
      return ConnectionFactory.createConnection(configuration());
    } catch (IOException cause) {
      throw new UncheckedIOException(cause);
    }
  }

  /** With the families a and b. */
  static TableName create(String name, int versions, byte[]... splitKeys) throws IOException {
    TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(TableName.valueOf(name));
    for (String family : List.of("a", "b")) {
      table.setColumnFamily(
          ColumnFamilyDescriptorBuilder.newBuilder(Bytes.toBytes(family)).setMaxVersions(versions).build());
    }
    try (Admin admin = CONNECTION.getAdmin()) {
      admin.createTable(table.build(), splitKeys);
    }
    return TableName.valueOf(name);
  }

  static Dataset<Row> frame(String schema, List<Row> rows) {
    return SESSION.createDataFrame(rows, StructType.fromDDL(schema));
  }

  /** The first field is the row key. The others go to the families a and b in turn. */
  static String catalog(String table, StructType schema) {
    StringBuilder columns = new StringBuilder();
    for (StructField field : schema.fields()) {
      int index = schema.fieldIndex(field.name());
      String family = index == 0 ? "rowkey" : index % 2 == 1 ? "a" : "b";
      columns.append("%s'%s': {'cf': '%s', 'col': '%2$s', 'type': '%s'}"
          .formatted(index == 0 ? "" : ", ", field.name(), family, field.dataType().simpleString()));
    }
    return "{'table': {'name': '%s'}, 'rowkey': '%s', 'columns': {%s}}"
        .formatted(table, schema.fieldNames()[0], columns).replace('\'', '"');
  }

  static DataFrameReader reader(String catalog) {
    return SESSION.read().format(CONNECTOR).option("catalog", catalog);
  }

  /** Writes the rows, to a new table of several regions unless there is one, and returns the table's DataFrame. */
  static Dataset<Row> store(String table, Dataset<Row> rows) {
    String catalog = catalog(table, rows.schema());
    rows.write().format(CONNECTOR).option("catalog", catalog).option("newtable", 5).save();
    return reader(catalog).load().selectExpr(rows.columns());
  }

  static List<String> sorted(Dataset<Row> rows) {
    return rows.collectAsList().stream().map(Spark::spelled).sorted().toList();
  }

  private static String spelled(Row row) {
    Object[] values = new Object[row.size()];
    Arrays.setAll(values, row::get);
    return Arrays.stream(values)
        .map(value -> value instanceof byte[] bytes ? Bytes.toStringBinary(bytes) : String.valueOf(value))
        .collect(Collectors.joining("|"));
  }

  /** Returns how many rows the clause selects. */
  static int assertSameRows(Dataset<Row> plain, Dataset<Row> stored, String clause) {
    List<String> expected = sorted(plain.where(clause));
    assertEquals(clause.substring(0, Math.min(clause.length(), 100)), expected, sorted(stored.where(clause)));
    return expected.size();
  }
}
