"""What ./dev runs. It comes before any installation, so it uses only the standard library."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def say(message: str) -> None:
    print(f"dev: {message}", file=sys.stderr, flush=True)
