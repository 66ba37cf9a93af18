package compat;

import java.io.IOException;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.rules.Timeout;

/** Runs each test on a new blocking connection. */
public abstract class OneWayIn {
  @Rule public final Timeout timeout = Timeout.seconds(240);
  Connection connection;
  Admin admin;

  WayIn way() {
    return WayIn.ZOOKEEPER;
  }

  @Before
  public void connect() throws IOException {
    connection = ConnectionFactory.createConnection(way().configuration());
    admin = connection.getAdmin();
  }

  @After
  public void disconnect() throws IOException {
    admin.close();
    connection.close();
  }

  Table createTable(String... splitAt) throws IOException {
    TableDescriptor descriptor = Support.descriptor(Support.unique("java"));
    if (splitAt.length == 0) {
      admin.createTable(descriptor);
    } else {
      admin.createTable(descriptor, Support.keys(splitAt));
    }
    return connection.getTable(descriptor.getTableName());
  }
}
