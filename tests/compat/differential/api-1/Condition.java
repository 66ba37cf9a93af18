package differential;

import static clients.Support.text;

import java.io.IOException;
import java.util.Optional;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.CompareFilter.CompareOp;

/** A random condition. 1.x has them only by value, and not in batches. */
final class Condition {
  private final byte[] family;
  private final byte[] qualifier;
  private final byte[] value;
  private final CompareOp operator;

  Condition(Dice dice, RandomFilters unused) {
    family = dice.family();
    qualifier = dice.qualifier();
    value = dice.value();
    operator = dice.pick(RandomFilters.OPERATORS);
  }

  Conditional guard(Row action, String described) {
    return new Conditional(new Operation(described, table -> send(table, action)), Optional.empty());
  }

  private boolean send(Table table, Row action) throws IOException {
    if (action instanceof Put put) {
      return table.checkAndPut(action.getRow(), family, qualifier, operator, value, put);
    } else if (action instanceof Delete delete) {
      return table.checkAndDelete(action.getRow(), family, qualifier, operator, value, delete);
    }
    return table.checkAndMutate(action.getRow(), family, qualifier, operator, value, (RowMutations) action);
  }

  @Override
  public String toString() {
    return "'" + text(value) + "' " + operator + " " + text(family) + ":" + text(qualifier);
  }
}
