package differential;

import static clients.Support.text;

import java.util.Optional;
import java.util.function.Function;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;

/** A random condition, by value or by filter. */
final class Condition {
  private final Function<CheckAndMutate.Builder, CheckAndMutate.Builder> test;
  private final String description;

  Condition(Dice dice, RandomFilters filters) {
    if (dice.oneIn(4)) {
      RandomFilters.Described filter = filters.singleColumnValue();
      test = builder -> builder.ifMatches(filter.filter());
      description = filter.text();
    } else {
      byte[] family = dice.family();
      byte[] qualifier = dice.qualifier();
      byte[] value = dice.value();
      CompareOperator operator = CompareOperator.valueOf(dice.pick(RandomFilters.OPERATORS).toString());
      test = builder -> builder.ifMatches(family, qualifier, operator, value);
      description = "'" + text(value) + "' " + operator + " " + text(family) + ":" + text(qualifier);
    }
  }

  Conditional guard(Row action, String described) {
    CheckAndMutate call = build(test.apply(CheckAndMutate.newBuilder(action.getRow())), action);
    return new Conditional(new Operation(described, table -> table.checkAndMutate(call)), Optional.of(call));
  }

  private static CheckAndMutate build(CheckAndMutate.Builder builder, Row action) {
    if (action instanceof Put put) {
      return builder.build(put);
    } else if (action instanceof Delete delete) {
      return builder.build(delete);
    } else if (action instanceof Increment increment) {
      return builder.build(increment);
    } else if (action instanceof Append append) {
      return builder.build(append);
    }
    return builder.build((RowMutations) action);
  }

  @Override
  public String toString() {
    return description;
  }
}
