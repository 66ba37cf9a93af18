<?xml version="1.0" encoding="UTF-8"?>
<!-- HBase's Java client, in any version. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>rangebase</groupId><artifactId>parent</artifactId><version>0</version>
    <relativePath>parent.xml</relativePath>
  </parent>
  <artifactId>hbase-client</artifactId>

  <dependencies>
    <dependency>
      <groupId>org.apache.hbase</groupId><artifactId>hbase-client</artifactId><version>${wanted}</version>
      <!-- A jar of the JDK that runs Maven, which has none since Java 9. -->
      <exclusions><exclusion><groupId>jdk.tools</groupId><artifactId>jdk.tools</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
