"""The applications that `run-applications` drives, and their tests."""
