package differential;

import static clients.Support.text;

import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Scan;

/** The options of reads before 1.4. Those of scans return their description. */
final class ScanOptions {
  private ScanOptions() {}

  /** Whether it could be asked. */
  static boolean loadAllFamilies(Get get) {
    return false;
  }

  /** On HBase, a reversed scan with a small result size can go round for ever. */
  static boolean endsWithSmallResults(Scan scan) {
    return !scan.isReversed();
  }

  static String start(Scan scan, byte[] row, Dice dice) {
    scan.setStartRow(row);
    return " from=" + text(row);
  }

  static String stop(Scan scan, byte[] row, Dice dice) {
    scan.setStopRow(row);
    return " until=" + text(row);
  }

  /** There is no limit. A small scan, which opens and closes a scanner in each call, serves for few rows. */
  static String shorten(Scan scan, Dice dice) {
    scan.setSmall(true);
    return " small";
  }
}
