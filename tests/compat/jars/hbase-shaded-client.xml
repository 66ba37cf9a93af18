<?xml version="1.0" encoding="UTF-8"?>
<!-- HBase's Java client with its dependencies inside, in any version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>hbase-shaded-client</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId><artifactId>hbase-shaded-client</artifactId><version>${wanted}</version>
    </dependency>
  </dependencies>
</project>
