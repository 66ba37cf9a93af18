package compat;

import org.junit.runner.RunWith;
import org.junit.runners.Parameterized;

/** Runs each test once for each way in. */
@RunWith(Parameterized.class)
public abstract class BothWaysIn extends OneWayIn {
  @Parameterized.Parameter public WayIn wayIn;

  @Parameterized.Parameters(name = "{0}")
  public static Object[] waysIn() {
    return WayIn.values();
  }

  @Override
  WayIn way() {
    return wayIn;
  }
}
