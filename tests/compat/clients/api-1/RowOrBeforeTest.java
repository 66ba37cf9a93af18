package clients;

import static clients.Support.F;
import static clients.Support.bytes;
import static org.junit.Assert.assertThrows;

import java.io.IOException;
import org.apache.hadoop.hbase.client.HTable;
import org.junit.Test;

public class RowOrBeforeTest extends Scanned {
  /** HBase 2 dropped the call. Its refusal is what tells asynchbase to scan backward instead. */
  @Test
  @SuppressWarnings("deprecation")
  public void getRowOrBeforeIsRefusedByName() {
    HTable old = (HTable) table;
    assertCause("UnknownProtocolException", assertThrows(IOException.class, () -> old.getRowOrBefore(bytes("f"), F)));
  }
}
