package compat;

import java.util.Objects;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;

/** The ways in which the client finds a cluster. The addresses come from system properties. */
public enum WayIn {
  ZOOKEEPER,
  RPC_REGISTRY;

  Configuration configuration() {
    if (this == ZOOKEEPER) {
      return throughZooKeeper(address("zookeeper"));
    }
    Configuration configuration = quick();
    configuration.set("hbase.client.registry.impl", "org.apache.hadoop.hbase.client.RpcConnectionRegistry");
    configuration.set("hbase.client.bootstrap.servers", address("rpc"));
    // Not an address, so that this way in cannot pass by falling back on a ZooKeeper.
    configuration.set("hbase.zookeeper.quorum", "");
    return configuration;
  }

  static Configuration throughZooKeeper(String quorum) {
    Configuration configuration = quick();
    configuration.set("hbase.zookeeper.quorum", quorum);
    return configuration;
  }

  /** The client's defaults, but polling sooner for the end of a change, and more often to make up for that. */
  private static Configuration quick() {
    Configuration configuration = HBaseConfiguration.create();
    configuration.setInt("hbase.client.pause", 20);
    configuration.setInt("hbase.client.retries.number", 40);
    return configuration;
  }

  private static String address(String property) {
    return Objects.requireNonNull(System.getProperty(property), "set -D" + property + "=HOST:PORT");
  }
}
