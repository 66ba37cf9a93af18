package clients;

import static clients.Support.bytes;
import static clients.Support.rows;
import static java.util.Arrays.asList;
import static org.junit.Assert.assertEquals;

import java.io.IOException;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.junit.Test;

/** What scans gained in 1.4. */
public class ScanLimitTest extends Scanned {
  @Test
  public void aLimitCountsAcrossRegions() throws IOException {
    assertEquals("a b c d e", scan(new Scan().setLimit(5)));
    assertEquals("a b c d e", scan(new Scan().setLimit(5).setCaching(2)));
    assertEquals("a b c d e", scan(new Scan().setLimit(5).setMaxResultSize(1)));
    assertEquals("l k j", scan(new Scan().setReversed(true).setLimit(3)));
    assertEquals(FORWARD, scan(new Scan().setLimit(100)));
  }

  @Test
  public void eitherBoundMayBeIncluded() throws IOException {
    assertEquals("c d e f g", scan(new Scan().withStartRow(bytes("b"), false).withStopRow(bytes("g"), true)));
    Scan backward = new Scan().withStartRow(bytes("g"), false).withStopRow(bytes("b"), true).setReversed(true);
    assertEquals("f e d c b", scan(backward));
  }

  @Test
  public void metricsCountRegionsAndRows() throws IOException {
    try (ResultScanner scanner = table.getScanner(new Scan().setScanMetricsEnabled(true))) {
      assertEquals(FORWARD, rows(asList(scanner.next(100))));
      assertEquals(8, scanner.getScanMetrics().countOfRegions.get());
      assertEquals(12, scanner.getScanMetrics().countOfRowsScanned.get());
    }
  }
}
