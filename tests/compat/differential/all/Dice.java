package differential;

import clients.Support;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.function.Supplier;

/** Seeded choices from small sets of keys, so that operations often meet. */
final class Dice {
  static final List<String> ROWS = List.of(
      "\\x00", "a", "a\\x00", "aa", "ab", "a\\xFF", "b", "ba", "bb", "bba", "c", "ca", "cb", "maa", "mab", "mbb", "\\xFF", "\\xFF\\xFF");
  static final List<String> ROWS_OF_ONE_LENGTH = ROWS.stream().filter(row -> row.startsWith("m")).toList();
  static final List<String> FAMILIES = List.of("f", "g", "h");
  private static final List<String> QUALIFIERS = List.of("", "p", "p\\x00", "pq", "q", "r", "\\xFF");
  private static final List<String> VALUES =
      List.of("", "x", "xy", "XY", "y", "yxz", "\\x00", "\\xFF\\x01", "\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x05");

  private final Random random;

  Dice(long seed) {
    random = new Random(seed);
  }

  int below(int bound) {
    return random.nextInt(bound);
  }

  boolean oneIn(int odds) {
    return below(odds) == 0;
  }

  <T> T pick(List<T> choices) {
    return choices.get(below(choices.size()));
  }

  /** From one to {@code most} items. */
  <T> List<T> some(int most, Supplier<T> item) {
    List<T> items = new ArrayList<>();
    for (int left = below(most); left >= 0; left--) {
      items.add(item.get());
    }
    return items;
  }

  byte[] row() {
    return Support.bytes(pick(ROWS));
  }

  /** A row, or a key between rows. */
  byte[] bound() {
    return oneIn(4) ? Support.bytes(pick(List.of("a\\x01", "az", "bc", "d"))) : row();
  }

  byte[] family() {
    return Support.bytes(pick(FAMILIES));
  }

  byte[] qualifier() {
    return Support.bytes(pick(QUALIFIERS));
  }

  byte[] nonEmptyQualifier() {
    return Support.bytes(pick(QUALIFIERS.subList(1, QUALIFIERS.size())));
  }

  byte[] value() {
    return Support.bytes(pick(VALUES));
  }
}
