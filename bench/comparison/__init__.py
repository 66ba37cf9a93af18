"""The benchmark's contenders, sections and report. It starts servers with tests/compat's testbed."""
