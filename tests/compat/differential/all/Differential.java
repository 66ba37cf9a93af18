package differential;

import clients.Support;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HColumnDescriptor;
import org.apache.hadoop.hbase.HTableDescriptor;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;

/**
 * Sends the same random operations to a real HBase and to Rangebase, and compares the answers.
 *
 * <p>Arguments: HBase's ZooKeeper, Rangebase's ZooKeeper, a seed and the number of steps.
 */
@SuppressWarnings("deprecation") // The spelling that 1.x shares.
public final class Differential {
  private static final int SHOWN = Integer.getInteger("shown", 10);
  private static final int PATIENCE_MS = Integer.getInteger("patience", 60_000);
  private static final ScheduledExecutorService ALARMS = Executors.newSingleThreadScheduledExecutor(alarm -> {
    Thread thread = new Thread(alarm);
    thread.setDaemon(true);
    return thread;
  });
  private static final Operation EVERYTHING =
      new Operation("scan of everything", table -> Support.results(table, new Scan().setMaxVersions()));

  enum Profile {
    /** Given timestamps, in families that never reach their limit: every kind of delete and time range. */
    ALL_VERSIONS(1000, 1000, 1000),
    /** Given timestamps, in families that push old versions out. */
    FEW_VERSIONS(1, 2, 3),
    /** The servers' timestamps: increments, appends, conditions and batches. */
    SERVER_TIME(1, 1, 1);

    private final int[] versions;

    Profile(int... versions) {
      this.versions = versions;
    }
  }

  private record Difference(Operation operation, String report) {}

  private final List<Difference> differences = new ArrayList<>();
  private int compared;
  private int withCells;

  private Differential() {}

  public static void main(String[] arguments) throws Exception {
    long seed = Long.parseLong(arguments[2]);
    int steps = Integer.parseInt(arguments[3]);
    Differential test = new Differential();
    try (Connection hbase = connect(arguments[0]);
        Connection rangebase = connect(arguments[1])) {
      for (Profile profile : Profile.values()) {
        Dice dice = new Dice(seed * Profile.values().length + profile.ordinal());
        int share = profile == Profile.SERVER_TIME ? steps / 5 : steps * 2 / 5;
        test.run(profile, dice, share, createTable(hbase, profile), createTable(rangebase, profile));
      }
    }
    // The shortest operations are the easiest to understand.
    test.differences.stream()
        .sorted(Comparator.comparingInt(difference -> difference.operation().description().length()))
        .limit(SHOWN)
        .forEach(difference -> System.out.println(difference.report()));
    System.out.printf(
        "seed %d: %d answers compared, %d of them with cells; %d differ%n",
        seed, test.compared, test.withCells, test.differences.size());
    System.exit(test.differences.isEmpty() && test.withCells > 0 ? 0 : 1);
  }

  private void run(Profile profile, Dice dice, int steps, Table hbase, Table rangebase) throws Exception {
    RandomWrites writes = new RandomWrites(dice, profile);
    RandomReads reads = new RandomReads(dice, profile, writes::recentTimestamp);
    for (int step = 0; step < steps; step++) {
      String place = profile + " step " + step;
      if (profile == Profile.SERVER_TIME ? dice.oneIn(4) : !dice.oneIn(5)) {
        agree(place, reads.next(), hbase, rangebase);
        continue;
      }
      Operation write = writes.next();
      boolean agreed = agree(place, write, hbase, rangebase);
      if (profile == Profile.SERVER_TIME) {
        // In HBase a delete also hides a later put in the same millisecond.
        Thread.sleep(2);
      }
      if ((!agreed || step % 20 == 0) && !agree(place, EVERYTHING, hbase, rangebase)) {
        return;
      }
    }
    agree(profile + " at the end", EVERYTHING, hbase, rangebase);
  }

  private boolean agree(String place, Operation operation, Table hbase, Table rangebase) throws Exception {
    String expected = answer(place + " on HBase", operation, hbase);
    String found = answer(place + " on Rangebase", operation, rangebase);
    compared++;
    withCells += expected.contains("=") ? 1 : 0;
    if (!expected.equals(found)) {
      String report = "%s: %s%n  HBase:     %s%n  Rangebase: %s%n  Stored:    %s"
          .formatted(place, operation.description(), expected, found, EVERYTHING.answer(hbase));
      differences.add(new Difference(operation, report));
    }
    return expected.equals(found);
  }

  /** A client can loop for ever, so this ends the run with the operation's name. */
  private static String answer(String place, Operation operation, Table table) throws InterruptedException {
    Future<?> alarm = ALARMS.schedule(() -> {
      System.out.println(place + ": no answer to " + operation.description());
      System.exit(1);
    }, PATIENCE_MS, TimeUnit.MILLISECONDS);
    try {
      return operation.answer(table);
    } finally {
      alarm.cancel(false);
    }
  }

  private static Connection connect(String zookeeper) throws IOException {
    Configuration configuration = Support.configuration(zookeeper);
    // No region moves here, so a retry would only repeat a failure.
    configuration.setInt("hbase.client.retries.number", 4);
    return ConnectionFactory.createConnection(configuration);
  }

  private static Table createTable(Connection connection, Profile profile) throws IOException {
    TableName name = TableName.valueOf(Support.unique(profile.name()));
    HTableDescriptor table = new HTableDescriptor(name);
    for (int index = 0; index < Dice.FAMILIES.size(); index++) {
      table.addFamily(new HColumnDescriptor(Dice.FAMILIES.get(index)).setMaxVersions(profile.versions[index]));
    }
    try (Admin admin = connection.getAdmin()) {
      admin.createTable(table, Support.keys("b", "bz"));
    }
    return connection.getTable(name);
  }
}
