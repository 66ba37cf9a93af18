package differential;

import java.io.IOException;
import java.util.List;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Mutation;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.BinaryPrefixComparator;
import org.apache.hadoop.hbase.filter.ByteArrayComparable;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;

/** The nearest that 1.x has to what 2.6 can do. */
final class Generation {
  private Generation() {}

  /** Whether it may stand under a condition or in {@code RowMutations}. */
  static boolean nests(Mutation mutation) {
    return mutation instanceof Put || mutation instanceof Delete;
  }

  static RowMutations together(List<Mutation> mutations) throws IOException {
    RowMutations together = new RowMutations(mutations.get(0).getRow());
    for (Mutation mutation : mutations) {
      if (mutation instanceof Put put) {
        together.add(put);
      } else {
        together.add((Delete) mutation);
      }
    }
    return together;
  }

  static Result mutateRow(Table table, RowMutations mutations) throws IOException {
    table.mutateRow(mutations);
    return null;
  }

  static Object unwrap(Object answer) {
    return answer;
  }

  static Filter columnValueFilter(byte[] family, byte[] qualifier, RandomFilters.Comparison test) {
    return new SingleColumnValueFilter(family, qualifier, test.operator(), test.comparator());
  }

  static ByteArrayComparable firstByteComparator(byte[] first) {
    return new BinaryPrefixComparator(first);
  }
}
