"""The definitions that tests/orchestration runs, in one process and on real workers."""
