package differential;

import static clients.Support.text;

import org.apache.hadoop.hbase.client.Scan;

/** The options of scans before 1.4. Each returns its description. */
final class ScanOptions {
  /** With a small caching or result size, scans of HBase 2.6 may fail, lose cells or never end. */
  static final boolean SMALL_PAGES = false;
  /** A scan of HBase 2.6 fails if its filter is done before the first row. */
  static final int SMALLEST_PAGE_FILTER = 1;

  private ScanOptions() {}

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
