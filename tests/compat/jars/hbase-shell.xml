<?xml version="1.0" encoding="UTF-8"?>
<!-- HBase's shell, with JRuby. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>hbase-shell</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId><artifactId>hbase-shell</artifactId><version>2.4.17</version>
    </dependency>
  </dependencies>
</project>
