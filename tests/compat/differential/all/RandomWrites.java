package differential;

import static clients.Support.text;

import clients.Support;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.KeyValue;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Mutation;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RetriesExhaustedWithDetailsException;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.VersionInfo;

/**
 * Random writes. They avoid the cases in which HBase's answer depends on when it compacts: a put at or below an
 * earlier delete's timestamp, and the delete of one version while older ones are past the family's limit.
 */
@SuppressWarnings("deprecation") // The spelling that 1.x shares.
final class RandomWrites {
  private static final boolean BATCHES_TAKE_ROW_MUTATIONS = !VersionInfo.getVersion().startsWith("1.2.");

  private final Dice dice;
  private final Differential.Profile profile;
  private final RandomFilters filters;
  /** By row, a timestamp at or above that of each of its deletes. */
  private final Map<String, Long> deletedUpTo = new HashMap<>();
  private long clock = 100;

  RandomWrites(Dice dice, Differential.Profile profile) {
    this.dice = dice;
    this.profile = profile;
    filters = new RandomFilters(dice, this::recentTimestamp);
  }

  long recentTimestamp() {
    return clock - dice.below(100);
  }

  Operation next() throws IOException {
    clock++;
    byte[] row = dice.row();
    if (profile != Differential.Profile.SERVER_TIME) {
      return single(dice.oneIn(4) ? timedDelete(row) : timedPut(row));
    }
    return switch (dice.below(8)) {
      case 0, 1 -> conditional(row).operation();
      case 2 -> {
        RowMutations mutations = rowMutations(row);
        yield new Operation("mutateRow " + describe(mutations), table -> Generation.mutateRow(table, mutations));
      }
      case 3 -> batch();
      default -> single(mutation(row, dice.family()));
    };
  }

  private Put timedPut(byte[] row) {
    Put put = new Put(row);
    long floor = deletedUpTo.getOrDefault(text(row), 0L) + 1;
    long timestamp = Math.max(floor, dice.oneIn(3) ? recentTimestamp() : clock);
    for (byte[] family : dice.some(8, dice::family)) {
      // Filters read these cells, and HBase misreads an empty qualifier under a filter: see docs/hbase.md.
      byte[] qualifier = dice.nonEmptyQualifier();
      if (!put.has(family, qualifier)) {
        put.addColumn(family, qualifier, timestamp, dice.value());
      }
    }
    return put;
  }

  private Delete timedDelete(byte[] row) {
    long timestamp = recentTimestamp();
    byte[] family = dice.family();
    byte[] qualifier = dice.qualifier();
    int kind = dice.below(profile == Differential.Profile.ALL_VERSIONS ? 7 : 4);
    deletedUpTo.merge(text(row), kind == 6 ? clock : timestamp, Math::max);
    return switch (kind) {
      case 0 -> new Delete(row, timestamp);
      case 1 -> new Delete(row).addFamily(family, timestamp);
      case 2, 3 -> new Delete(row).addColumns(family, qualifier, timestamp);
      case 4 -> new Delete(row).addColumn(family, qualifier, timestamp);
      case 5 -> new Delete(row).addFamilyVersion(family, timestamp);
      default -> new Delete(row).addColumn(family, qualifier);
    };
  }

  /** A write to one family at the server's time. */
  private Mutation mutation(byte[] row, byte[] family) {
    byte[] qualifier = dice.qualifier();
    return switch (dice.below(8)) {
      case 0 -> new Delete(row).addFamily(family);
      case 1 -> new Delete(row).addColumns(family, qualifier);
      case 2, 3 -> new Increment(row)
          .addColumn(family, qualifier, dice.pick(List.of(0L, 1L, -3L, Long.MAX_VALUE)))
          .setReturnResults(!dice.oneIn(5));
      case 4 -> new Append(row).add(family, qualifier, dice.value()).setReturnResults(!dice.oneIn(5));
      default -> new Put(row).addColumn(family, qualifier, dice.value());
    };
  }

  private RowMutations rowMutations(byte[] row) throws IOException {
    List<String> families = dice.some(3, () -> text(dice.family())).stream().distinct().toList();
    return Generation.together(families.stream().map(family -> nested(row, Support.bytes(family))).toList());
  }

  /** A mutation that may stand under a condition or among others. */
  private Mutation nested(byte[] row, byte[] family) {
    return Stream.generate(() -> mutation(row, family)).filter(Generation::nests).findFirst().orElseThrow();
  }

  private Conditional conditional(byte[] row) throws IOException {
    Condition condition = new Condition(dice, filters);
    Row action = dice.oneIn(4) ? rowMutations(row) : nested(row, dice.family());
    return condition.guard(action, "if " + condition + " then " + describe(action));
  }

  /** On distinct rows, as a batch has no order. */
  private Operation batch() throws IOException {
    List<Row> actions = new ArrayList<>();
    List<String> descriptions = new ArrayList<>();
    for (String key : dice.some(6, () -> text(dice.row())).stream().distinct().toList()) {
      byte[] row = Support.bytes(key);
      int kind = dice.below(6);
      if (kind == 0) {
        Conditional conditional = conditional(row);
        conditional.inBatch().ifPresent(action -> {
          actions.add(action);
          descriptions.add(conditional.operation().description());
        });
      } else {
        Row action = kind == 1 ? new Get(row) : kind == 2 && BATCHES_TAKE_ROW_MUTATIONS ? rowMutations(row) : mutation(row, dice.family());
        actions.add(action);
        descriptions.add(describe(action));
      }
    }
    return new Operation("batch " + descriptions, table -> {
      Object[] results = new Object[actions.size()];
      try {
        table.batch(actions, results);
        return results;
      } catch (RetriesExhaustedWithDetailsException failures) {
        return List.of(failures.getNumExceptions() + " failed", results);
      }
    });
  }

  private static Operation single(Mutation mutation) {
    return new Operation(describe(mutation), table -> send(table, mutation));
  }

  private static Object send(Table table, Mutation mutation) throws IOException {
    if (mutation instanceof Increment increment) {
      return table.increment(increment);
    } else if (mutation instanceof Append append) {
      return table.append(append);
    } else if (mutation instanceof Put put) {
      table.put(put);
    } else {
      table.delete((Delete) mutation);
    }
    return null;
  }

  private static String describe(Row action) {
    if (action instanceof RowMutations mutations) {
      return mutations.getMutations().stream().map(RandomWrites::describe).toList().toString();
    }
    String description = action.getClass().getSimpleName() + " " + text(action.getRow());
    if (action instanceof Mutation mutation) {
      List<Cell> cells = mutation.getFamilyCellMap().values().stream().flatMap(List::stream).toList();
      description += mutation.getAttributesMap().isEmpty() ? " " : " " + mutation.getAttributesMap().keySet() + " ";
      description += cells.stream().map(RandomWrites::describe).toList();
    }
    return description;
  }

  private static String describe(Cell cell) {
    return KeyValue.Type.codeToType(cell.getTypeByte()) + " " + Support.column(cell) + "@" + cell.getTimestamp() + "=" + text(CellUtil.cloneValue(cell));
  }
}
