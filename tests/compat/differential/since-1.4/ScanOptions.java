package differential;

import static clients.Support.text;

import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Scan;

/** The options of reads that came with 1.4. Those of scans return their description. */
final class ScanOptions {
  private ScanOptions() {}

  /** Whether it could be asked. */
  static boolean loadAllFamilies(Get get) {
    get.setLoadColumnFamiliesOnDemand(false);
    return true;
  }

  static boolean endsWithSmallResults(Scan scan) {
    return true;
  }

  static String start(Scan scan, byte[] row, Dice dice) {
    return (scan.withStartRow(row, !dice.oneIn(3)).includeStartRow() ? " from=" : " after=") + text(row);
  }

  static String stop(Scan scan, byte[] row, Dice dice) {
    return (scan.withStopRow(row, dice.oneIn(3)).includeStopRow() ? " through=" : " until=") + text(row);
  }

  static String shorten(Scan scan, Dice dice) {
    return " limit=" + scan.setLimit(1 + dice.below(5)).getLimit();
  }
}
