<?xml version="1.0" encoding="UTF-8"?>
<!-- OpenTSDB, with its asynchbase. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>opentsdb</artifactId>

  <dependencies>
    <dependency>
      <groupId>net.opentsdb</groupId><artifactId>opentsdb</artifactId><version>2.4.1</version>
    </dependency>
    <dependency>
      <groupId>org.hbase</groupId><artifactId>asynchbase</artifactId><version>1.8.2</version>
    </dependency>
  </dependencies>
</project>
