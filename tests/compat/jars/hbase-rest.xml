<?xml version="1.0" encoding="UTF-8"?>
<!-- What HBase's REST gateway needs beside the default jars. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>hbase-rest</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId><artifactId>hbase-rest</artifactId><version>2.6.1</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.hbase.thirdparty</groupId><artifactId>hbase-shaded-jackson-jaxrs-json-provider</artifactId>
      <version>4.1.12</version>
      <exclusions>
        <exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
