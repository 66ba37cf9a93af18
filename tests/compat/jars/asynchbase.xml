<?xml version="1.0" encoding="UTF-8"?>
<!-- asynchbase has no admin calls, so a shaded client, which shares no class with it, makes the tables. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>asynchbase</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.hbase</groupId><artifactId>asynchbase</artifactId><version>1.8.2</version>
      <!-- It would shadow the other client's log4j. -->
      <exclusions><exclusion><groupId>org.slf4j</groupId><artifactId>log4j-over-slf4j</artifactId></exclusion></exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.hbase</groupId><artifactId>hbase-shaded-client</artifactId><version>2.2.7</version>
    </dependency>
  </dependencies>
</project>
