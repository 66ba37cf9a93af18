package differential;

import static clients.Support.text;

import clients.Support;
import java.util.Arrays;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.LongSupplier;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.filter.BinaryComparator;
import org.apache.hadoop.hbase.filter.BinaryPrefixComparator;
import org.apache.hadoop.hbase.filter.BitComparator;
import org.apache.hadoop.hbase.filter.ByteArrayComparable;
import org.apache.hadoop.hbase.filter.ColumnCountGetFilter;
import org.apache.hadoop.hbase.filter.ColumnPaginationFilter;
import org.apache.hadoop.hbase.filter.ColumnPrefixFilter;
import org.apache.hadoop.hbase.filter.ColumnRangeFilter;
import org.apache.hadoop.hbase.filter.CompareFilter.CompareOp;
import org.apache.hadoop.hbase.filter.DependentColumnFilter;
import org.apache.hadoop.hbase.filter.FamilyFilter;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.FirstKeyOnlyFilter;
import org.apache.hadoop.hbase.filter.FuzzyRowFilter;
import org.apache.hadoop.hbase.filter.InclusiveStopFilter;
import org.apache.hadoop.hbase.filter.KeyOnlyFilter;
import org.apache.hadoop.hbase.filter.MultiRowRangeFilter;
import org.apache.hadoop.hbase.filter.MultipleColumnPrefixFilter;
import org.apache.hadoop.hbase.filter.NullComparator;
import org.apache.hadoop.hbase.filter.PageFilter;
import org.apache.hadoop.hbase.filter.PrefixFilter;
import org.apache.hadoop.hbase.filter.QualifierFilter;
import org.apache.hadoop.hbase.filter.RandomRowFilter;
import org.apache.hadoop.hbase.filter.RegexStringComparator;
import org.apache.hadoop.hbase.filter.RowFilter;
import org.apache.hadoop.hbase.filter.SingleColumnValueExcludeFilter;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;
import org.apache.hadoop.hbase.filter.SkipFilter;
import org.apache.hadoop.hbase.filter.SubstringComparator;
import org.apache.hadoop.hbase.filter.TimestampsFilter;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.filter.WhileMatchFilter;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.Pair;

/**
 * Random filters, each with a description, as HBase's own {@code toString} leaves out arguments. They avoid the cases
 * that docs/hbase.md lists, in which HBase's answer contradicts its filter.
 */
@SuppressWarnings("deprecation") // The spelling that 1.x shares.
final class RandomFilters {
  record Described(Filter filter, String text) {
    @Override
    public String toString() {
      return text;
    }
  }

  record Comparison(CompareOp operator, ByteArrayComparable comparator, String text) {
    @Override
    public String toString() {
      return operator + " " + text;
    }
  }

  private enum Wrapper { SKIP, WHILE, AND, OR }

  static final List<CompareOp> OPERATORS =
      Arrays.stream(CompareOp.values()).filter(operator -> operator != CompareOp.NO_OP).toList();

  private final Dice dice;
  private final LongSupplier timestamps;
  private boolean forGet;
  private boolean reversed;

  RandomFilters(Dice dice, LongSupplier timestamps) {
    this.dice = dice;
    this.timestamps = timestamps;
  }

  Described any(boolean forGet, boolean reversed) {
    this.forGet = forGet;
    this.reversed = reversed;
    return dice.oneIn(2) ? sound(List.of()) : combined(List.of());
  }

  private Described combined(List<Wrapper> outer) {
    int kind = dice.below(8);
    Wrapper wrapper = kind < 2 ? Wrapper.values()[kind] : dice.oneIn(2) ? Wrapper.AND : Wrapper.OR;
    List<Wrapper> above = Stream.concat(outer.stream(), Stream.of(wrapper)).toList();
    List<Described> parts = dice.some(kind < 2 ? 1 : 3, () -> outer.isEmpty() && dice.oneIn(5) ? combined(above) : sound(above));
    List<Filter> filters = parts.stream().map(Described::filter).toList();
    return switch (wrapper) {
      case SKIP -> describe(new SkipFilter(filters.get(0)), parts);
      case WHILE -> describe(new WhileMatchFilter(filters.get(0)), parts);
      case AND -> describe(new FilterList(FilterList.Operator.MUST_PASS_ALL, filters), wrapper, parts);
      case OR -> describe(new FilterList(FilterList.Operator.MUST_PASS_ONE, filters), wrapper, parts);
    };
  }

  private Described sound(List<Wrapper> above) {
    return Stream.generate(this::single).filter(part -> isSoundInHBase(part.filter(), above)).findFirst().orElseThrow();
  }

  private boolean isSoundInHBase(Filter filter, List<Wrapper> above) {
    boolean skip = above.contains(Wrapper.SKIP);
    boolean or = above.contains(Wrapper.OR);
    boolean misdirected = reversed && (skip || above.contains(Wrapper.WHILE));
    if (filter instanceof FuzzyRowFilter) {
      return above.isEmpty() && !reversed;
    } else if (filter instanceof MultiRowRangeFilter) {
      return !skip && !or && !misdirected;
    } else if (filter instanceof PrefixFilter) {
      return !skip && !misdirected && !(or && reversed);
    } else if (filter instanceof InclusiveStopFilter) {
      return !misdirected;
    }
    boolean seeksColumns = filter instanceof ColumnPrefixFilter || filter instanceof MultipleColumnPrefixFilter
        || filter instanceof ColumnRangeFilter || filter instanceof ColumnPaginationFilter;
    return !(seeksColumns && or && reversed);
  }

  private Described single() {
    return switch (dice.below(3)) {
      case 0 -> byRow();
      case 1 -> byColumn();
      default -> byCell();
    };
  }

  private Described byRow() {
    byte[] key = dice.bound();
    int count = dice.below(4);
    return switch (dice.below(7)) {
      case 0 -> compare(RowFilter::new, comparison(key, true));
      case 1 -> fuzzyRow();
      case 2 -> describe(new InclusiveStopFilter(key), key);
      case 3 -> {
        int rows = Math.max(count, ScanOptions.SMALLEST_PAGE_FILTER);
        yield describe(new PageFilter(rows), rows);
      }
      case 4 -> describe(new RandomRowFilter(count < 2 ? -1 : 2), count < 2 ? "never" : "always");
      case 5 -> rowRanges();
      default -> {
        // HBase compares the bytes that follow a shorter row key in memory, the first of which is 1.
        byte[] prefix = key.length > 1 && (key[1] & 0xFF) <= 1 ? Arrays.copyOf(key, 1) : key;
        yield describe(new PrefixFilter(prefix), prefix);
      }
    };
  }

  private Described byColumn() {
    byte[] first = dice.qualifier();
    byte[] second = dice.qualifier();
    int count = dice.below(4);
    int offset = dice.below(4);
    boolean flag = dice.oneIn(2);
    boolean otherFlag = dice.oneIn(2);
    return switch (dice.below(forGet ? 9 : 8)) {
      case 0 -> compare(FamilyFilter::new, comparison(dice.family(), true));
      case 1 -> compare(QualifierFilter::new, comparison(first, false));
      case 2 -> describe(new ColumnPrefixFilter(first), first);
      case 3 -> {
        // HBase loses columns when one prefix begins another.
        boolean nested = Bytes.startsWith(first, second) || Bytes.startsWith(second, first);
        byte[][] prefixes = nested ? new byte[][] {first} : new byte[][] {first, second};
        yield describe(new MultipleColumnPrefixFilter(prefixes), (Object[]) prefixes);
      }
      case 4 -> describe(new ColumnRangeFilter(first, flag, second, otherFlag), first, flag, second, otherFlag);
      case 5 -> describe(new ColumnPaginationFilter(count, offset), count, offset);
      case 6 -> describe(new ColumnPaginationFilter(count, first), count, first);
      case 7 -> describe(new FirstKeyOnlyFilter());
      // In a scan, HBase's stops reading some families and goes on with others.
      default -> describe(new ColumnCountGetFilter(count), count);
    };
  }

  private Described byCell() {
    byte[] family = dice.family();
    byte[] qualifier = dice.qualifier();
    Comparison test = comparison(dice.value(), false);
    boolean flag = dice.oneIn(2);
    return switch (dice.below(7)) {
      case 0 -> compare(ValueFilter::new, test);
      case 1, 2 -> singleColumnValue();
      case 3 -> describe(Generation.columnValueFilter(family, qualifier, test), family, qualifier, test);
      case 4 -> dice.oneIn(2)
          ? describe(new DependentColumnFilter(family, qualifier, flag), family, qualifier, flag)
          : describe(new DependentColumnFilter(family, qualifier, flag, test.operator(), test.comparator()), family, qualifier, flag, test);
      case 5 -> describe(new KeyOnlyFilter(flag), flag);
      default -> {
        List<Long> wanted = dice.some(6, timestamps::getAsLong);
        yield describe(new TimestampsFilter(wanted), wanted);
      }
    };
  }

  Described singleColumnValue() {
    byte[] family = dice.family();
    byte[] qualifier = dice.qualifier();
    Comparison test = comparison(dice.value(), false);
    SingleColumnValueFilter filter = dice.oneIn(3)
        ? new SingleColumnValueExcludeFilter(family, qualifier, test.operator(), test.comparator())
        : new SingleColumnValueFilter(family, qualifier, test.operator(), test.comparator());
    filter.setFilterIfMissing(dice.oneIn(2));
    filter.setLatestVersionOnly(dice.oneIn(2));
    return describe(filter, family, qualifier, test, "ifMissing=" + filter.getFilterIfMissing(), "latestOnly=" + filter.getLatestVersionOnly());
  }

  private Described rowRanges() {
    List<MultiRowRangeFilter.RowRange> ranges = dice.some(3, () -> {
      byte[][] ends = {dice.bound(), dice.bound()};
      Arrays.sort(ends, Bytes.BYTES_COMPARATOR);
      boolean point = Arrays.equals(ends[0], ends[1]);
      return new MultiRowRangeFilter.RowRange(ends[0], point || dice.oneIn(2), ends[1], point || dice.oneIn(2));
    });
    Object[] described = ranges.stream()
        .map(range -> (range.isStartRowInclusive() ? "[" : "(") + text(range.getStartRow()) + ".."
            + text(range.getStopRow()) + (range.isStopRowInclusive() ? "]" : ")"))
        .toArray();
    try {
      return describe(new MultiRowRangeFilter(ranges), described);
    } catch (Exception declaredByOldClients) {
      throw new IllegalArgumentException(declaredByOldClients);
    }
  }

  private Described fuzzyRow() {
    byte[] key = dice.oneIn(3) ? Arrays.copyOf(dice.row(), 1) : Support.bytes(dice.pick(Dice.ROWS_OF_ONE_LENGTH));
    byte[] mask = new byte[key.length];
    // The first byte is fixed, so that no shorter row can match.
    for (int index = 1; index < mask.length; index++) {
      mask[index] = (byte) dice.below(2);
    }
    // The constructor rewrites both arrays.
    return describe(new FuzzyRowFilter(List.of(new Pair<>(key.clone(), mask.clone()))), key, mask);
  }

  /** {@code neverEmpty}: the stored bytes have a first byte, without which a component comparator throws. */
  private Comparison comparison(byte[] given, boolean neverEmpty) {
    CompareOp order = dice.pick(OPERATORS);
    CompareOp equality = dice.oneIn(2) ? CompareOp.EQUAL : CompareOp.NOT_EQUAL;
    String word = dice.pick(List.of("a", "B", "p", "x", "Y", "xy", ""));
    String pattern = dice.pick(List.of("^a", "b$", "^.$", "[xp].", "(?i)xy", "^$", "f|q", "\\x00", "^\\w+$"));
    BitComparator.BitwiseOp bitwise = dice.pick(List.of(BitComparator.BitwiseOp.values()));
    return switch (dice.below(neverEmpty ? 10 : 9)) {
      case 0, 1 -> new Comparison(order, new BinaryPrefixComparator(given), "binaryprefix:" + text(given));
      case 2 -> new Comparison(equality, new SubstringComparator(word), "substring:" + word);
      case 3 -> new Comparison(equality, new RegexStringComparator(pattern), "regexstring:" + pattern);
      case 4 -> new Comparison(equality, new BitComparator(given, bitwise), bitwise + ":" + text(given));
      case 5 -> new Comparison(equality, new NullComparator(), "null");
      case 9 -> new Comparison(order, Generation.firstByteComparator(Arrays.copyOf(given, 1)), "firstbyte:" + text(given));
      default -> new Comparison(order, new BinaryComparator(given), "binary:" + text(given));
    };
  }

  private static Described compare(BiFunction<CompareOp, ByteArrayComparable, Filter> make, Comparison test) {
    return describe(make.apply(test.operator(), test.comparator()), test);
  }

  private static Described describe(Filter filter, Object... arguments) {
    String listed = Arrays.stream(arguments)
        .map(argument -> argument instanceof byte[] bytes ? "'" + text(bytes) + "'" : argument.toString())
        .collect(Collectors.joining(", "));
    return new Described(filter, filter.getClass().getSimpleName() + "(" + listed + ")");
  }
}
