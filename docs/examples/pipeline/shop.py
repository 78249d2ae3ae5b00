"""Record that orders were placed or paid: shop.py placed|paid ORDER...

The shop knows only its database. An order and its event are committed together, or not at all.
"""

import sqlite3
import sys

TABLES = """
CREATE TABLE IF NOT EXISTS orders (name text PRIMARY KEY, state text);
CREATE TABLE IF NOT EXISTS outbox (id integer PRIMARY KEY, name text, event text, status text);
"""


def main(event: str, names: list[str]) -> None:
    db = sqlite3.connect("shop.db", timeout=30)
    db.executescript(TABLES)
    for name in names:
        with db:
            db.execute("INSERT OR REPLACE INTO orders VALUES (?, ?)", (name, event))
            db.execute("INSERT INTO outbox (name, event) VALUES (?, ?)", (name, event))
    db.close()


if __name__ == "__main__":
    if sys.argv[1:2] not in (["placed"], ["paid"]):
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
