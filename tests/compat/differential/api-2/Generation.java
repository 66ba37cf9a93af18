package differential;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import org.apache.hadoop.hbase.CellComparator;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.client.CheckAndMutateResult;
import org.apache.hadoop.hbase.client.Mutation;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.BinaryComponentComparator;
import org.apache.hadoop.hbase.filter.ByteArrayComparable;
import org.apache.hadoop.hbase.filter.ColumnValueFilter;
import org.apache.hadoop.hbase.filter.Filter;

/** What 2.6 can do beyond 1.x. */
final class Generation {
  private Generation() {}

  /** Whether it may stand under a condition or in {@code RowMutations}. */
  static boolean nests(Mutation mutation) {
    return true;
  }

  static RowMutations together(List<Mutation> mutations) throws IOException {
    return RowMutations.of(mutations);
  }

  static Result mutateRow(Table table, RowMutations mutations) throws IOException {
    return table.mutateRow(mutations);
  }

  /** The answer in classes that every client has. */
  static Object unwrap(Object answer) {
    if (!(answer instanceof CheckAndMutateResult checked)) {
      return answer;
    }
    Result result = checked.getResult();
    if (result != null && !result.isEmpty()) {
      // HBase leaves these cells in the order of the mutations.
      Arrays.sort(result.rawCells(), CellComparator.getInstance());
    }
    return Arrays.asList(checked.isSuccess(), result);
  }

  static Filter columnValueFilter(byte[] family, byte[] qualifier, RandomFilters.Comparison test) {
    return new ColumnValueFilter(family, qualifier, CompareOperator.valueOf(test.operator().toString()), test.comparator());
  }

  static ByteArrayComparable firstByteComparator(byte[] first) {
    return new BinaryComponentComparator(first, 0);
  }
}
