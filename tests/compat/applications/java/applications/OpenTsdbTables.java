package applications;

import java.io.IOException;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.io.encoding.DataBlockEncoding;
import org.apache.hadoop.hbase.regionserver.BloomType;
import org.apache.hadoop.hbase.util.Bytes;

/** Makes the tables that OpenTSDB's create_table.sh does. Arguments: the ZooKeeper quorum and the compression. */
public final class OpenTsdbTables {
  private OpenTsdbTables() {}

  public static void main(String[] arguments) throws IOException {
    Configuration configuration = HBaseConfiguration.create();
    configuration.set("hbase.zookeeper.quorum", arguments[0]);
    Compression.Algorithm compression = Compression.Algorithm.valueOf(arguments[1]);
    try (Connection connection = ConnectionFactory.createConnection(configuration);
        Admin admin = connection.getAdmin()) {
      create(admin, compression, "tsdb-uid", "id", "name");
      create(admin, compression, "tsdb", "t");
      create(admin, compression, "tsdb-tree", "t");
      create(admin, compression, "tsdb-meta", "name");
    }
  }

  private static void create(Admin admin, Compression.Algorithm compression, String name, String... families)
      throws IOException {
    TableDescriptorBuilder table = TableDescriptorBuilder.newBuilder(TableName.valueOf(name));
    for (String family : families) {
      table.setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(Bytes.toBytes(family))
          .setCompressionType(compression)
          .setBloomFilterType(BloomType.ROW)
          .setDataBlockEncoding(DataBlockEncoding.DIFF)
          .build());
    }
    admin.createTable(table.build());
  }
}
