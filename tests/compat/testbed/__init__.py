"""What the compatibility tests and the benchmark share: the tools, and both systems as real processes.

It needs only Python's standard library. Every server listens on loopback, on free ports.
"""
