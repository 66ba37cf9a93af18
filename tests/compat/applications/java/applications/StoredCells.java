package applications;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;

/** Prints how many cells each row has. Arguments: the ZooKeeper quorum, the table and the rows' prefix in hex. */
public final class StoredCells {
  private StoredCells() {}

  public static void main(String[] arguments) throws IOException {
    Configuration configuration = HBaseConfiguration.create();
    configuration.set("hbase.zookeeper.quorum", arguments[0]);
    try (Connection connection = ConnectionFactory.createConnection(configuration);
        Table table = connection.getTable(TableName.valueOf(arguments[1]));
        ResultScanner rows = table.getScanner(new Scan().setStartStopRowForPrefixScan(Bytes.fromHex(arguments[2])))) {
      for (Result row : rows) {
        System.out.println(row.size());
      }
    }
  }
}
