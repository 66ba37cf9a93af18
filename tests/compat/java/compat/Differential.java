package compat;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;

/**
 * Sends the same random operations to a real HBase and to Rangebase, and compares the answers.
 *
 * <p>Arguments: HBase's ZooKeeper, Rangebase's ZooKeeper, a seed and the number of steps.
 */
public final class Differential {
  private static final int SHOWN = Integer.getInteger("shown", 10);
  private static final Operation EVERYTHING =
      new Operation("scan of everything", table -> Support.results(table, new Scan().readAllVersions()));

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
    String expected = operation.answer(hbase);
    String found = operation.answer(rangebase);
    compared++;
    withCells += expected.contains("=") ? 1 : 0;
    if (!expected.equals(found)) {
      String report = "%s: %s%n  HBase:     %s%n  Rangebase: %s%n  Stored:    %s"
          .formatted(place, operation.description(), expected, found, EVERYTHING.answer(hbase));
      differences.add(new Difference(operation, report));
    }
    return expected.equals(found);
  }

  private static Connection connect(String zookeeper) throws IOException {
    Configuration configuration = WayIn.throughZooKeeper(zookeeper);
    // No region moves here, so a retry would only repeat a failure.
    configuration.setInt("hbase.client.retries.number", 4);
    configuration.setInt("hbase.client.scanner.timeout.period", Integer.getInteger("patience", 60_000));
    return ConnectionFactory.createConnection(configuration);
  }

  private static Table createTable(Connection connection, Profile profile) throws IOException {
    TableName name = TableName.valueOf(Support.unique(profile.name()));
    TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(name);
    for (int index = 0; index < Dice.FAMILIES.size(); index++) {
      byte[] family = Support.bytes(Dice.FAMILIES.get(index));
      table.setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(family).setMaxVersions(profile.versions[index]).build());
    }
    try (Admin admin = connection.getAdmin()) {
      admin.createTable(table.build(), Support.keys("b", "bz"));
    }
    return connection.getTable(name);
  }
}
