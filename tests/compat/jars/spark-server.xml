<?xml version="1.0" encoding="UTF-8"?>
<!-- A real HBase that runs hbase-spark's filter, which does not load in 2.6.4: its protobuf is too new. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>spark-server</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId><artifactId>hbase-server</artifactId><version>2.4.17</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hbase.connectors.spark</groupId><artifactId>hbase-spark</artifactId><version>1.0.1</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.hbase.connectors.spark</groupId><artifactId>hbase-spark-protocol-shaded</artifactId>
      <version>1.0.1</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.scala-lang</groupId><artifactId>scala-library</artifactId><version>2.12.18</version>
    </dependency>
  </dependencies>
</project>
