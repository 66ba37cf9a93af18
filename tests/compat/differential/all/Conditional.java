package differential;

import java.util.Optional;
import org.apache.hadoop.hbase.client.Row;

/** A write under a condition: as a call of its own and, if the client has that form, as an action for a batch. */
record Conditional(Operation operation, Optional<Row> inBatch) {}
