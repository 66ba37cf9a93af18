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
 * <p>Arguments: a ZooKeeper address, and the numbers of regions and threads. Each line of input is answered by a line of
 * JSON. It is {@code empty}, which makes the tables anew; {@code flush}; {@code load ROWS}; {@code fill ROWS}, which
 * loads in batches; or {@code WORKLOAD SECONDS RATE}, with a rate of 0 for full speed.
 */
public final class Driver {
  private static final TableName TABLE = TableName.valueOf("usertable");
  private static final TableName COUNTERS = TableName.valueOf("counters");

  private final Map<String, CoreWorkload> workloads = new HashMap<>();
  private final LongAdder inserts = new LongAdder();
  private final ExecutorService pool = Executors.newCachedThreadPool();
  private final Connection connection;
  private final int regions;
  private final int threads;

  private Driver(Connection connection, int regions, int threads) {
    this.connection = connection;
    this.regions = regions;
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
      Driver driver = new Driver(connection, Integer.parseInt(arguments[1]), Integer.parseInt(arguments[2]));
      System.out.println("{}");
      BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        System.out.println(driver.obey(admin, line.split(" ")));
      }
    }
  }

  private String obey(Admin admin, String[] words) throws Exception {
    switch (words[0]) {
      case "empty" -> {
        createAnew(admin, TABLE);
        createAnew(admin, COUNTERS);
        workloads.clear();
        inserts.reset();
      }
      case "flush" -> {
        admin.flush(TABLE);
        admin.flush(COUNTERS);
      }
      case "load", "fill" -> {
        return run(words[0], Long.parseLong(words[1]), 0, 0);
      }
      default -> {
        return run(words[0], 0, Double.parseDouble(words[1]), Double.parseDouble(words[2]));
      }
    }
    return "{}";
  }

  /** Nine keys in ten are "user" and 19 digits, up to 2^63. */
  private void createAnew(Admin admin, TableName name) throws IOException {
    if (admin.tableExists(name)) {
      admin.disableTable(name);
      admin.deleteTable(name);
    }
    byte[][] splits = IntStream.range(1, regions)
        .mapToObj(region -> Bytes.toBytes("user" + (1000 + 8223 * region / regions)))
        .toArray(byte[][]::new);
    TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(name);
    admin.createTable(table.setColumnFamily(ColumnFamilyDescriptorBuilder.of(Binding.FAMILY)).build(), splits);
  }

  private CoreWorkload workload(String name, long rowsToLoad) throws WorkloadException {
    if (!workloads.containsKey(name)) {
      Properties properties = new Properties();
      properties.putAll(Map.of("readproportion", "0", "updateproportion", "0", "requestdistribution", "zipfian"));
      properties.putAll(Mix.named(name).properties());
      properties.put("recordcount", Long.toString(rowsToLoad + inserts.sum()));
      properties.put("operationcount", "0");
      CoreWorkload workload = new CoreWorkload();
      workload.init(properties);
      workloads.put(name, workload);
    }
    return workloads.get(name);
  }

  /** At a fixed rate, an operation is timed from when it was due, so that a stall counts for all that it delays. */
  private String run(String name, long rowsToLoad, double seconds, double rate) throws Exception {
    CoreWorkload workload = workload(name, rowsToLoad);
    Mix mix = Mix.named(name);
    boolean loading = rowsToLoad > 0;
    AtomicLong tickets = new AtomicLong();
    long start = System.nanoTime();
    Callable<Histogram> caller = () -> {
      Histogram micros = new Histogram(2);
      try (Table table = connection.getTable(mix.counts() ? COUNTERS : TABLE)) {
        Binding binding = new Binding(table, inserts, mix);
        while (true) {
          long ticket = tickets.getAndIncrement();
          long due = rate > 0 ? start + (long) (ticket * 1e9 / rate) : System.nanoTime();
          if (loading ? ticket >= rowsToLoad : due - start >= seconds * 1e9) {
            binding.sendBatch();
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
