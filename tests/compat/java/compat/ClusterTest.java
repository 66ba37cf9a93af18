package compat;

import static compat.Support.F;
import static compat.Support.G;
import static compat.Support.Q;
import static compat.Support.bytes;
import static compat.Support.waitUntil;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertTrue;

import java.util.ArrayList;
import java.util.List;
import java.util.NavigableSet;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.IntStream;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.AsyncTable;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RegionLocator;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

/**
 * Both clients work on three servers while regions split and move and a leader is killed. No call may fail, and
 * each acknowledged write must count once. The property {@code pid.PORT} names the process behind an HBase port.
 */
public class ClusterTest {
  private static final TableName NAME = TableName.valueOf("moving");
  private static final int COUNTERS = 8;

  private final AtomicLongArray increments = new AtomicLongArray(COUNTERS);
  private final NavigableSet<String> written = new ConcurrentSkipListSet<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final List<Caller> callers = new ArrayList<>();
  private volatile boolean stopping;

  private interface Step {
    void take(int number) throws Exception;
  }

  private record Caller(AtomicInteger steps, Future<?> outcome) {}

  @Test(timeout = 900_000)
  public void noCallFailsAndCountersAreExact() throws Exception {
    try (Connection connection = ConnectionFactory.createConnection(WayIn.ZOOKEEPER.configuration());
        Connection operator = ConnectionFactory.createConnection(WayIn.RPC_REGISTRY.configuration());
        AsyncConnection async = ConnectionFactory.createAsyncConnection(WayIn.RPC_REGISTRY.configuration()).get();
        Admin admin = operator.getAdmin();
        RegionLocator locator = operator.getRegionLocator(NAME)) {
      admin.createTable(Support.descriptor(NAME.getNameAsString()));
      admin.balancerSwitch(false, true);
      startCallers(connection, async.getTable(NAME));
      awaitProgress();

      for (String key : List.of("4", "2", "6")) {
        admin.split(NAME, bytes(key));
        waitUntil("a region began at " + key, () -> Support.text(locate(locator, key).getRegion().getStartKey()).equals(key));
        awaitProgress();
      }
      List<ServerName> servers = List.copyOf(admin.getRegionServers());
      assertEquals(3, servers.size());
      for (String key : List.of("0", "2", "4", "6", "0")) {
        HRegionLocation from = locate(locator, key);
        ServerName to = servers.get((servers.indexOf(from.getServerName()) + 1) % servers.size());
        admin.move(from.getRegion().getEncodedNameAsBytes(), to);
        waitUntil("the region moved to " + to, () -> to.equals(locate(locator, key).getServerName()));
        awaitProgress();
      }
      ProcessHandle leader = ProcessHandle.of(Long.getLong("pid." + locate(locator, "0").getPort())).orElseThrow();
      assertTrue(leader.destroyForcibly());
      awaitProgress();
      awaitProgress();

      stopping = true;
      for (Caller caller : callers) {
        caller.outcome().get();
      }
      checkEverything();
    } finally {
      stopping = true;
      threads.shutdownNow();
    }
  }

  private void startCallers(Connection connection, AsyncTable<?> async) {
    start(step -> {
      connection.getTable(NAME).increment(increment(step % COUNTERS));
      increments.incrementAndGet(step % COUNTERS);
    });
    start(step -> {
      async.increment(increment(step % COUNTERS)).get();
      increments.incrementAndGet(step % COUNTERS);
    });
    start(step -> {
      connection.getTable(NAME).batch(everyIncrement(), new Object[COUNTERS]);
      IntStream.range(0, COUNTERS).forEach(increments::incrementAndGet);
    });
    start(step -> {
      async.batchAll(everyIncrement()).get();
      IntStream.range(0, COUNTERS).forEach(increments::incrementAndGet);
    });
    start(step -> {
      String row = step % COUNTERS + "-" + step;
      connection.getTable(NAME).put(new Put(bytes(row)).addColumn(F, Q, bytes(row)));
      written.add(row);
      assertEquals(List.of("f:q=" + row), Support.cells(async.get(new Get(bytes(row))).get()));
    });
    start(step -> {
      List<String> before = List.copyOf(written);
      Scan scan = new Scan().addFamily(F).setCaching(50);
      List<Result> results = step % 2 == 0 ? Support.results(connection.getTable(NAME), scan) : async.scanAll(scan).get();
      List<String> rows = Support.rows(results);
      assertEquals("a scan is ordered, with no repeat", rows.stream().distinct().sorted().toList(), rows);
      assertTrue("a scan holds every acknowledged row", rows.containsAll(before));
    });
  }

  private void start(Step step) {
    AtomicInteger steps = new AtomicInteger();
    Future<?> outcome = threads.submit(() -> {
      while (!stopping) {
        step.take(steps.get());
        steps.incrementAndGet();
      }
      return null;
    });
    callers.add(new Caller(steps, outcome));
  }

  /** Waits until each caller has touched every region again, and raises a caller's failure. */
  private void awaitProgress() throws Exception {
    List<Integer> goals = callers.stream().map(caller -> caller.steps().get() + COUNTERS + 1).toList();
    for (int index = 0; index < callers.size(); index++) {
      Caller caller = callers.get(index);
      int goal = goals.get(index);
      waitUntil("caller " + index + " went on", () -> caller.outcome().isDone() || caller.steps().get() >= goal);
      if (caller.outcome().isDone()) {
        caller.outcome().get();
      }
    }
  }

  /** Connects anew, with the dead server still among the addresses. */
  private void checkEverything() throws Exception {
    for (WayIn wayIn : WayIn.values()) {
      try (Connection connection = ConnectionFactory.createConnection(wayIn.configuration());
          Table table = connection.getTable(NAME)) {
        for (int counter = 0; counter < COUNTERS; counter++) {
          long total = Bytes.toLong(table.get(new Get(increment(counter).getRow())).getValue(G, Q));
          assertEquals("counter " + counter, increments.get(counter), total);
        }
        assertEquals(List.copyOf(written), Support.rows(Support.results(table, new Scan().addFamily(F))));
      }
    }
    System.out.println("increments " + increments + ", rows " + written.size());
  }

  private static HRegionLocation locate(RegionLocator locator, String key) throws Exception {
    return locator.getRegionLocation(bytes(key), true);
  }

  private static Increment increment(int counter) {
    return new Increment(bytes(counter + "-counter")).addColumn(G, Q, 1);
  }

  private static List<Increment> everyIncrement() {
    return IntStream.range(0, COUNTERS).mapToObj(ClusterTest::increment).toList();
  }
}
