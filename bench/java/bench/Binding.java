package bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.Vector;
import java.util.concurrent.atomic.LongAdder;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.ByteArrayByteIterator;
import site.ycsb.ByteIterator;
import site.ycsb.DB;
import site.ycsb.Status;

/** YCSB's operations on HBase's blocking client, for one thread. A failure or an incomplete row ends the run. */
final class Binding extends DB {
  static final byte[] FAMILY = Bytes.toBytes("f");
  private static final byte[] COUNT = Bytes.toBytes("count");
  private static final int FIELDS = 10;

  private final Table table;
  private final LongAdder inserts;
  private final Mix mix;
  private final List<Get> gets = new ArrayList<>();
  private final List<Put> puts = new ArrayList<>();

  private interface Call {
    void run() throws IOException;
  }

  Binding(Table table, LongAdder inserts, Mix mix) {
    this.table = table;
    this.inserts = inserts;
    this.mix = mix;
  }

  @Override
  public Status read(String name, String key, Set<String> fields, Map<String, ByteIterator> row) {
    Get get = new Get(Bytes.toBytes(key)).addFamily(FAMILY);
    if (mix.batch() == 1) {
      return call(key, () -> unpack(table.get(get), row));
    }
    gets.add(get);
    return gets.size() < mix.batch() ? Status.OK : sendBatch();
  }

  @Override
  public Status scan(String name, String key, int count, Set<String> fields, Vector<HashMap<String, ByteIterator>> rows) {
    // With a limit, the first reply holds all the rows and closes the scanner.
    Scan scan = new Scan().withStartRow(Bytes.toBytes(key)).addFamily(FAMILY).setCaching(count).setLimit(count);
    return call(key, () -> {
      try (ResultScanner scanner = table.getScanner(scan.setReadType(Scan.ReadType.PREAD))) {
        for (Result result = scanner.next(); result != null; result = scanner.next()) {
          rows.add(new HashMap<>());
          unpack(result, rows.lastElement());
        }
      }
      if (rows.isEmpty()) {
        throw new IOException("the scan found no row");
      }
    });
  }

  @Override
  public Status update(String name, String key, Map<String, ByteIterator> values) {
    // SYNC_WAL is HBase's default, said aloud so that Rangebase does not fsync either.
    if (mix.counts()) {
      return call(key, () -> table.incrementColumnValue(Bytes.toBytes(key), FAMILY, COUNT, 1, Durability.SYNC_WAL));
    }
    Put put = new Put(Bytes.toBytes(key)).setDurability(Durability.SYNC_WAL);
    values.forEach((field, value) -> put.addColumn(FAMILY, Bytes.toBytes(field), value.toArray()));
    if (mix.batch() == 1) {
      return call(key, () -> table.put(put));
    }
    puts.add(put);
    return puts.size() < mix.batch() ? Status.OK : sendBatch();
  }

  /** Sends the operations that wait for their batch to fill. */
  Status sendBatch() {
    return call("a batch", () -> {
      for (Result result : table.get(gets)) {
        unpack(result, new HashMap<>());
      }
      table.put(puts);
      gets.clear();
      puts.clear();
    });
  }

  @Override
  public Status insert(String name, String key, Map<String, ByteIterator> values) {
    inserts.increment();
    return update(name, key, values);
  }

  @Override
  public Status delete(String name, String key) {
    throw new UnsupportedOperationException("no core workload deletes");
  }

  private static void unpack(Result result, Map<String, ByteIterator> row) throws IOException {
    if (result.size() != FIELDS) {
      throw new IOException("a row has " + result.size() + " of its " + FIELDS + " fields");
    }
    for (Cell cell : result.rawCells()) {
      row.put(Bytes.toString(CellUtil.cloneQualifier(cell)), new ByteArrayByteIterator(CellUtil.cloneValue(cell)));
    }
  }

  private static Status call(String key, Call call) {
    try {
      call.run();
      return Status.OK;
    } catch (IOException failure) {
      throw new IllegalStateException("an operation on " + key + " failed", failure);
    }
  }
}
