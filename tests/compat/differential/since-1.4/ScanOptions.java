package differential;

import static clients.Support.text;

import org.apache.hadoop.hbase.client.Scan;

/** The options of scans that came with 1.4. Each returns its description. */
final class ScanOptions {
  static final boolean SMALL_PAGES = true;
  static final int SMALLEST_PAGE_FILTER = 0;

  private ScanOptions() {}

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
