"""What is in stock and what is booked, in a SQLite file that is made on first use."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# The price in cents, and the portions to begin with.
MENU = {
    "caesar salad": (1400, 5000),
    "club sandwich": (1800, 5000),
    "fruit plate": (900, 5000),
    "lobster": (6200, 0),
    "mushroom risotto": (2200, 5000),
    "orange juice": (600, 5000),
    "tomato soup": (1100, 5000),
    "wagyu": (7500, 5000),
}
SCHEMA = """
CREATE TABLE IF NOT EXISTS stock (dish TEXT PRIMARY KEY, cents INTEGER, portions INTEGER CHECK (portions >= 0));
CREATE TABLE IF NOT EXISTS bookings (key TEXT PRIMARY KEY, room TEXT, dish TEXT);
"""


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    """One transaction."""
    path = os.environ.get("HOTEL_DATABASE") or Path(tempfile.gettempdir(), f"hotel-{os.getuid()}.sqlite3")
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        db.executescript(SCHEMA)
        db.executemany("INSERT OR IGNORE INTO stock VALUES (?, ?, ?)", [(dish, *row) for dish, row in MENU.items()])
        yield db
