package clients;

import static clients.Support.F;
import static clients.Support.G;
import static clients.Support.Q;
import static clients.Support.bytes;
import static clients.Support.cells;
import static clients.Support.keys;
import static clients.Support.results;
import static clients.Support.rows;
import static clients.Support.text;
import static java.util.Arrays.asList;
import static java.util.stream.Collectors.toList;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.RegionLocator;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FuzzyRowFilter;
import org.apache.hadoop.hbase.filter.MultiRowRangeFilter;
import org.apache.hadoop.hbase.filter.PageFilter;
import org.apache.hadoop.hbase.filter.ParseFilter;
import org.apache.hadoop.hbase.util.Pair;
import org.junit.Test;

public class ScanTest extends Scanned {
  @Test
  public void everyRowComesWholeAtAnyPageSize() throws IOException {
    for (Scan scan : asList(new Scan(), new Scan().setCaching(1), new Scan().setCaching(2), new Scan().setMaxResultSize(1))) {
      List<Result> results = results(table, scan);
      assertEquals(FORWARD, rows(results));
      results.forEach(result -> assertEquals(cellsOf(text(result.getRow())), cells(result)));
    }
  }

  @Test
  public void boundsHold() throws IOException {
    assertEquals("c d e f", scan(Api.range("c", "g")));
    assertEquals("e f g", scan(Api.range("d1", "g0")));
    assertEquals("", scan(Api.range("m", "")));
  }

  @Test
  public void aScanOfOneGetFindsItsRow() throws IOException {
    assertEquals("e", scan(new Scan(new Get(bytes("e")))));
  }

  @Test
  public void reversedScansCrossRegions() throws IOException {
    assertEquals(BACKWARD, scan(new Scan().setReversed(true)));
    assertEquals(BACKWARD, scan(new Scan().setReversed(true).setCaching(1)));
    assertEquals("g f e d", scan(Api.range("g", "c").setReversed(true)));
  }

  @Test
  public void smallScansCrossRegions() throws IOException {
    assertEquals(FORWARD, scan(Api.small(new Scan())));
    assertEquals("c d e f g h i", scan(Api.small(Api.range("c", "j").setCaching(2))));
    assertEquals(BACKWARD, scan(Api.small(new Scan().setReversed(true))));
    assertEquals("j i h g f e d", scan(Api.small(Api.range("j", "c").setReversed(true).setCaching(2))));
  }

  @Test
  public void aBatchCutsRows() throws IOException {
    List<Result> results = results(table, Api.range("c", "e").setBatch(3));
    assertEquals("c c d d", rows(results));
    assertEquals(asList("f:p=new f:q=c f:r=3", "g:q=4", "f:p=new f:q=d f:r=3", "g:q=4"), shown(results));
  }

  @Test
  public void partialResultsAddUpToTheRow() throws IOException {
    List<Result> results = results(table, Api.range("e", "g").setAllowPartialResults(true).setMaxResultSize(1));
    assertEquals("e e e e f f f f", rows(results));
    assertEquals(cellsOf("e") + " " + cellsOf("f"), String.join(" ", shown(results)));
    assertTrue(Api.isPartial(results.get(0)));
  }

  @Test
  public void columnsAndVersionsAreChosen() throws IOException {
    assertEquals("f:q=c g:q=4", rowC(scan -> scan.addColumn(F, Q).addFamily(G)));
    assertEquals("f:p=new f:p=old", rowC(scan -> Api.allVersions(scan).addColumn(F, bytes("p"))));
    assertEquals("f:q=c", rowC(scan -> scan.setRowOffsetPerColumnFamily(1).setMaxResultsPerColumnFamily(1)));
    assertEquals(asList("f:p=old"), shown(results(table, Api.range("c", "d").setTimeRange(1, 2))));
  }

  @Test
  public void filtersChooseRows() throws IOException {
    assertEquals("e", filtered("PrefixFilter('e')"));
    assertEquals("a b c", filtered("InclusiveStopFilter('c')"));
    assertEquals("b k", filtered("RowFilter(=, 'regexstring:^[bk]$')"));
    assertEquals("k l", filtered("SingleColumnValueFilter('f', 'q', >, 'binary:j')"));
    assertEquals("a h", filtered("ValueFilter(=, 'binary:a') OR ValueFilter(=, 'substring:H')"));
    assertEquals("a b", filtered("WHILE RowFilter(<, 'binary:c')"));
    assertEquals(FORWARD.replace("f ", ""), filtered("SKIP ValueFilter(!=, 'binary:f')"));
    assertEquals("g h", scan(Api.range("g", "k").setFilter(new PageFilter(2))));
    assertEquals("j", scan(new Scan().setFilter(new FuzzyRowFilter(asList(new Pair<>(bytes("j"), new byte[1]))))));
    List<MultiRowRangeFilter.RowRange> ranges = asList(
        new MultiRowRangeFilter.RowRange("a", false, "c", true), new MultiRowRangeFilter.RowRange("j", true, "l", false));
    assertEquals("b c j k", scan(new Scan().setFilter(new MultiRowRangeFilter(new ArrayList<>(ranges)))));
  }

  @Test
  public void aPageFilterCountsInEachRegion() throws IOException {
    assertEquals("a b d e g k", filtered("PageFilter(1)"));
  }

  @Test
  public void filtersChooseCells() throws IOException {
    assertEquals("f:p=", rowC("FirstKeyOnlyFilter() AND KeyOnlyFilter()"));
    assertEquals("f:q=c g:q=4", rowC("QualifierFilter(=, 'binary:q')"));
    assertEquals("g:q=4", rowC("FamilyFilter(>, 'binary:f')"));
    assertEquals("f:p=new f:r=3", rowC("MultipleColumnPrefixFilter('p', 'r')"));
    assertEquals("f:r=3", rowC("ColumnRangeFilter('q', false, 'r', true)"));
    assertEquals("f:q=c f:r=3", rowC("ColumnPaginationFilter(2, 1)"));
    assertEquals("f:p=old", rowC("TimestampsFilter(1)"));
  }

  @Test
  public void aScannerMayBeClosedEarly() throws IOException {
    try (ResultScanner scanner = table.getScanner(Api.range("g", "").setCaching(1))) {
      assertEquals("g h", rows(asList(scanner.next(2))));
    }
    assertEquals(FORWARD, scan(new Scan()));
  }

  @Test
  public void aMissingFamilyIsNamed() {
    Scan scan = new Scan().addFamily(bytes("missing"));
    assertCause("NoSuchColumnFamilyException", assertThrows(IOException.class, () -> scan(scan)));
  }

  @Test
  public void theLocatorKnowsEachRegion() throws IOException {
    try (RegionLocator locator = connection.getRegionLocator(table.getName())) {
      assertArrayEquals(keys("", "b", "d", "d1", "d2", "g", "k", "x"), locator.getStartKeys());
      assertArrayEquals(keys("b", "d", "d1", "d2", "g", "k", "x", ""), locator.getEndKeys());
      List<HRegionLocation> all = locator.getAllRegionLocations();
      HRegionLocation found = locator.getRegionLocation(bytes("h"), true);
      assertArrayEquals(Api.regionName(all.get(5)), Api.regionName(found));
      assertEquals(all.get(5).getServerName(), found.getServerName());
    }
  }

  private static Filter parse(String filter) throws IOException {
    return new ParseFilter().parseFilterString(filter);
  }

  private static String filtered(String filter) throws IOException {
    return scan(new Scan().setFilter(parse(filter)));
  }

  private static String rowC(String text) throws IOException {
    Filter filter = parse(text);
    return rowC(scan -> scan.setFilter(filter));
  }

  private static String rowC(Function<Scan, Scan> narrow) throws IOException {
    return String.join(" | ", shown(results(table, narrow.apply(Api.range("c", "d")))));
  }

  private static List<String> shown(List<Result> results) {
    return results.stream().map(Support::cells).collect(toList());
  }
}
