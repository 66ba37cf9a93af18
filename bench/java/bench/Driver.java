package bench;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.HdrHistogram.Histogram;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.WorkloadException;
import site.ycsb.measurements.Measurements;
import site.ycsb.workloads.CoreWorkload;

/**
 * Runs YCSB's core workloads, many in one JVM so that it stays warm.
 *
 * <p>Arguments: a ZooKeeper address, and the numbers of rows, regions and threads. Each line of input is {@code
 * flush} or {@code WORKLOAD SECONDS RATE}, with a rate of 0 for full speed, and is answered by a line of JSON.
 */
public final class Driver {
  private static final TableName TABLE = TableName.valueOf("usertable");
  private static final Map<String, Map<String, String>> MIXES = Map.of(
      "load", Map.of(),
      "a", Map.of("readproportion", "0.5", "updateproportion", "0.5"),
      "b", Map.of("readproportion", "0.95", "updateproportion", "0.05"),
      "c", Map.of("readproportion", "1"),
      "d", Map.of("readproportion", "0.95", "insertproportion", "0.05", "requestdistribution", "latest"),
      "e", Map.of("scanproportion", "0.95", "insertproportion", "0.05", "maxscanlength", "100"),
      "f", Map.of("readproportion", "0.5", "readmodifywriteproportion", "0.5"));

  private final Map<String, CoreWorkload> workloads = new HashMap<>();
  private final LongAdder inserts = new LongAdder();
  private final ExecutorService pool = Executors.newCachedThreadPool();
  private final Connection connection;
  private final long records;
  private final int threads;

  private Driver(Connection connection, long records, int threads) {
    this.connection = connection;
    this.records = records;
    this.threads = threads;
  }

  public static void main(String[] arguments) {
    int status = 0;
    try {
      serve(arguments);
    } catch (Exception failure) {
      failure.printStackTrace();
      status = 1;
    }
    System.exit(status);
  }

  private static void serve(String[] arguments) throws Exception {
    Measurements.setProperties(new Properties());
    Configuration configuration = HBaseConfiguration.create();
    configuration.set("hbase.zookeeper.quorum", arguments[0]);
    try (Connection connection = ConnectionFactory.createConnection(configuration);
        Admin admin = connection.getAdmin()) {
      createTable(admin, Integer.parseInt(arguments[2]));
      Driver driver = new Driver(connection, Long.parseLong(arguments[1]), Integer.parseInt(arguments[3]));
      System.out.println("{}");
      BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        String[] words = line.split(" ");
        if (words[0].equals("flush")) {
          admin.flush(TABLE);
          System.out.println("{}");
        } else {
          System.out.println(driver.run(words[0], Double.parseDouble(words[1]), Double.parseDouble(words[2])));
        }
      }
    }
  }

  /** Nine keys in ten are "user" and 19 digits, up to 2^63. */
  private static void createTable(Admin admin, int regions) throws IOException {
    byte[][] splits = IntStream.range(1, regions)
        .mapToObj(region -> Bytes.toBytes("user" + (1000 + 8223 * region / regions)))
        .toArray(byte[][]::new);
    TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(TABLE);
    admin.createTable(table.setColumnFamily(ColumnFamilyDescriptorBuilder.of(Binding.FAMILY)).build(), splits);
  }

  private CoreWorkload workload(String name) throws WorkloadException {
    if (!workloads.containsKey(name)) {
      Properties properties = new Properties();
      properties.putAll(Map.of("readproportion", "0", "updateproportion", "0", "requestdistribution", "zipfian"));
      properties.putAll(MIXES.get(name));
      properties.put("recordcount", Long.toString(Math.max(records, inserts.sum())));
      properties.put("operationcount", "0");
      CoreWorkload workload = new CoreWorkload();
      workload.init(properties);
      workloads.put(name, workload);
    }
    return workloads.get(name);
  }

  /** At a fixed rate, an operation is timed from when it was due, so that a stall counts for all that it delays. */
  private String run(String name, double seconds, double rate) throws Exception {
    CoreWorkload workload = workload(name);
    boolean loading = name.equals("load");
    AtomicLong tickets = new AtomicLong();
    long start = System.nanoTime();
    Callable<Histogram> caller = () -> {
      Histogram micros = new Histogram(2);
      try (Table table = connection.getTable(TABLE)) {
        Binding binding = new Binding(table, inserts);
        while (true) {
          long ticket = tickets.getAndIncrement();
          long due = rate > 0 ? start + (long) (ticket * 1e9 / rate) : System.nanoTime();
          if (loading ? ticket >= records : due - start >= seconds * 1e9) {
            return micros;
          }
          for (long wait = due - System.nanoTime(); wait > 0; wait = due - System.nanoTime()) {
            LockSupport.parkNanos(wait);
          }
          if (!(loading ? workload.doInsert(binding, null) : workload.doTransaction(binding, null))) {
            throw new IllegalStateException("YCSB gave up");
          }
          micros.recordValue((System.nanoTime() - due) / 1000);
        }
      }
    };
    List<Future<Histogram>> callers = new ArrayList<>();
    for (int thread = 0; thread < threads; thread++) {
      callers.add(pool.submit(caller));
    }
    Histogram all = new Histogram(2);
    for (Future<Histogram> finished : callers) {
      all.add(finished.get());
    }
    return String.format(
        Locale.ROOT,
        "{\"operations\": %d, \"seconds\": %f, \"p99_ms\": %f, \"p999_ms\": %f, \"max_ms\": %f}",
        all.getTotalCount(),
        (System.nanoTime() - start) / 1e9,
        all.getValueAtPercentile(99) / 1e3,
        all.getValueAtPercentile(99.9) / 1e3,
        all.getMaxValue() / 1e3);
  }
}
