package differential;

import static clients.Support.text;

import clients.Support;
import java.io.IOException;
import java.util.Arrays;
import java.util.function.LongSupplier;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.util.Bytes;

/** Random gets and scans. */
@SuppressWarnings("deprecation") // The spelling that 1.x shares.
final class RandomReads {
  private final Dice dice;
  private final Differential.Profile profile;
  private final LongSupplier timestamps;
  private final RandomFilters filters;

  RandomReads(Dice dice, Differential.Profile profile, LongSupplier timestamps) {
    this.dice = dice;
    this.profile = profile;
    this.timestamps = timestamps;
    filters = new RandomFilters(dice, timestamps);
  }

  Operation next() throws IOException {
    StringBuilder description = new StringBuilder();
    boolean isGet = dice.oneIn(2);
    Scan scan = selection(isGet, description);
    return isGet ? get(scan, description) : scan(scan, description);
  }

  /** What gets and scans have in common. */
  private Scan selection(boolean isGet, StringBuilder description) throws IOException {
    Scan scan = new Scan();
    if (!isGet && dice.oneIn(4)) {
      // HBase refuses a reversed scan that would load some families on demand.
      scan.setReversed(true).setLoadColumnFamiliesOnDemand(false);
    }
    if (dice.oneIn(3)) {
      for (byte[] family : dice.some(4, dice::family)) {
        byte[] qualifier = dice.oneIn(3) ? null : dice.qualifier();
        description.append(" column=").append(text(family)).append(qualifier == null ? "" : ":" + text(qualifier));
        if (qualifier == null) {
          scan.addFamily(family);
        } else {
          scan.addColumn(family, qualifier);
        }
      }
    }
    if (profile != Differential.Profile.SERVER_TIME && dice.oneIn(2)) {
      scan.setMaxVersions(dice.oneIn(2) ? 2 : 1000);
      description.append(" versions=").append(scan.getMaxVersions());
    }
    if (profile != Differential.Profile.SERVER_TIME && dice.oneIn(4)) {
      long from = timestamps.getAsLong();
      // Below the newest versions, HBase also finds those past the limit that no compaction has yet removed.
      long until = profile == Differential.Profile.ALL_VERSIONS ? from + dice.below(100) : Long.MAX_VALUE;
      byte[] family = dice.family();
      if (dice.oneIn(3)) {
        scan.setColumnFamilyTimeRange(family, from, until);
        description.append(" in ").append(text(family));
      } else {
        scan.setTimeRange(from, until);
      }
      description.append(" time=").append(from).append("..").append(until);
    }
    if (dice.oneIn(10)) {
      scan.setRowOffsetPerColumnFamily(dice.below(3)).setMaxResultsPerColumnFamily(1 + dice.below(3));
      description.append(" offset=").append(scan.getRowOffsetPerColumnFamily());
      description.append(" perFamily=").append(scan.getMaxResultsPerColumnFamily());
    } else if (profile != Differential.Profile.SERVER_TIME && !dice.oneIn(4)) {
      RandomFilters.Described filter = filters.any(isGet, scan.isReversed());
      scan.setFilter(filter.filter());
      if (filter.text().matches(".*(SkipFilter|WhileMatchFilter|Exclude).*")) {
        // HBase would show these filters only the families that they name.
        scan.setLoadColumnFamiliesOnDemand(false);
      }
      description.append(" filter=").append(filter);
    }
    return scan;
  }

  private Operation get(Scan selection, StringBuilder description) throws IOException {
    Get get = new Get(dice.row()).setMaxVersions(selection.getMaxVersions()).setFilter(selection.getFilter());
    if (selection.getLoadColumnFamiliesOnDemandValue() != null) {
      get.setLoadColumnFamiliesOnDemand(false);
    }
    get.getFamilyMap().putAll(selection.getFamilyMap());
    get.setTimeRange(selection.getTimeRange().getMin(), selection.getTimeRange().getMax());
    selection.getColumnFamilyTimeRange().forEach(
        (family, range) -> get.setColumnFamilyTimeRange(family, range.getMin(), range.getMax()));
    get.setRowOffsetPerColumnFamily(selection.getRowOffsetPerColumnFamily());
    get.setMaxResultsPerColumnFamily(selection.getMaxResultsPerColumnFamily());
    description.insert(0, text(get.getRow()));
    return dice.oneIn(10)
        ? new Operation("exists " + description, table -> table.exists(get))
        : new Operation("get " + description, table -> table.get(get));
  }

  private Operation scan(Scan scan, StringBuilder description) {
    byte[][] bounds = {dice.bound(), dice.bound()};
    Arrays.sort(bounds, scan.isReversed() ? Bytes.BYTES_COMPARATOR.reversed() : Bytes.BYTES_COMPARATOR);
    if (dice.oneIn(2)) {
      description.append(ScanOptions.start(scan, bounds[0], dice));
    }
    if (dice.oneIn(2)) {
      description.append(ScanOptions.stop(scan, bounds[1], dice));
    }
    if (dice.oneIn(4) && ScanOptions.SMALL_PAGES) {
      description.append(" caching=").append(scan.setCaching(1 + dice.below(4)).getCaching());
    }
    boolean isShort = dice.oneIn(5);
    if (isShort) {
      description.append(ScanOptions.shorten(scan, dice));
    }
    // With both, HBase may pass the limit.
    if (dice.oneIn(8) && !isShort && !(scan.hasFilter() && scan.getFilter().hasFilterRow())) {
      description.append(" batch=").append(scan.setBatch(1 + dice.below(5)).getBatch());
    }
    if (dice.oneIn(10) && ScanOptions.SMALL_PAGES) {
      description.append(" maxResultSize=").append(scan.setMaxResultSize(1 + dice.below(500)).getMaxResultSize());
    }
    // A scanner moves its Scan's bounds as it goes, so each system gets a copy.
    String name = scan.isReversed() ? "reverse scan" : "scan";
    return new Operation(name + description, table -> Support.results(table, new Scan(scan)));
  }
}
