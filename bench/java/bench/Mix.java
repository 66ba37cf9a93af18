package bench;

import java.util.Map;

/**
 * A workload.
 *
 * @param properties those of YCSB's CoreWorkload
 * @param batch the rows in one call
 * @param counts whether an update increments a counter, in a table of its own
 */
record Mix(Map<String, String> properties, int batch, boolean counts) {
  private static final int BATCH = 100;
  private static final String READ = "readproportion";
  private static final String UPDATE = "updateproportion";
  private static final String INSERT = "insertproportion";
  private static final String SCAN = "scanproportion";
  private static final String KEYS = "requestdistribution";

  static Mix named(String name) {
    return switch (name) {
      case "load" -> single(Map.of());
      case "fill" -> new Mix(Map.of(), BATCH, false);
      case "a" -> single(Map.of(READ, "0.5", UPDATE, "0.5"));
      case "b" -> single(Map.of(READ, "0.95", UPDATE, "0.05"));
      case "c" -> single(Map.of(READ, "1"));
      case "d" -> single(Map.of(READ, "0.95", INSERT, "0.05", KEYS, "latest"));
      case "e" -> single(Map.of(SCAN, "0.95", INSERT, "0.05", "maxscanlength", "100"));
      case "f" -> single(Map.of(READ, "0.5", "readmodifywriteproportion", "0.5"));
      case "inserts" -> single(Map.of(INSERT, "1"));
      case "gets" -> single(Map.of(READ, "1", KEYS, "uniform"));
      case "scans" -> single(Map.of(SCAN, "1", KEYS, "uniform", "minscanlength", "50", "maxscanlength", "50"));
      case "updates" -> single(Map.of(UPDATE, "1", KEYS, "uniform"));
      case "batched-gets" -> new Mix(Map.of(READ, "1", KEYS, "uniform"), BATCH, false);
      case "batched-updates" -> new Mix(Map.of(UPDATE, "1", KEYS, "uniform"), BATCH, false);
      case "counters" -> new Mix(Map.of(UPDATE, "1"), 1, true);
      default -> throw new IllegalArgumentException("no workload " + name);
    };
  }

  private static Mix single(Map<String, String> properties) {
    return new Mix(properties, 1, false);
  }
}
