"""Breaks a fleet while it works, then checks every run: `python -m tests.chaos --runs N --seed S`."""
