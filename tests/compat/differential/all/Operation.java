package differential;

import clients.Support;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.RetriesExhaustedWithDetailsException;
import org.apache.hadoop.hbase.client.Table;

/** One call that the differential test makes on both systems. */
record Operation(String description, Call call) {
  /** Timestamps above this came from a server's clock, so the two systems differ in them. */
  private static final long SERVER_TIME = 1_000_000_000_000L;

  interface Call {
    Object on(Table table) throws IOException, InterruptedException;
  }

  /** The answer, or the class of the failure, as text. */
  String answer(Table table) throws InterruptedException {
    try {
      return show(call.on(table));
    } catch (IOException failure) {
      return show(failure);
    }
  }

  private static String show(Object given) {
    Object answer = Generation.unwrap(given);
    if (answer instanceof Result result) {
      String cells = result.isEmpty() ? "" : Support.text(result.getRow()) + " " + show(result.listCells());
      return result.getExists() == null ? cells : "exists=" + result.getExists();
    } else if (answer instanceof Cell cell) {
      String timestamp = cell.getTimestamp() > SERVER_TIME ? "" : "@" + cell.getTimestamp();
      return Support.column(cell) + timestamp + "=" + Support.text(CellUtil.cloneValue(cell));
    } else if (answer instanceof List<?> list) {
      return list.stream().map(Operation::show).collect(Collectors.joining(", ", "[", "]"));
    } else if (answer instanceof Object[] array) {
      return show(Arrays.asList(array));
    } else if (answer instanceof RetriesExhaustedWithDetailsException failures) {
      return show(failures.getCauses());
    } else if (answer instanceof Throwable failure) {
      return "threw " + failure.getClass().getSimpleName();
    }
    return answer == null ? "" : answer.toString();
  }
}
