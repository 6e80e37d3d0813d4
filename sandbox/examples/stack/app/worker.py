"""Counts the words of each new note."""

import time

from database import query

if __name__ == "__main__":
    while True:
        query(r"UPDATE notes SET words = regexp_count(text, '\S+') WHERE words IS NULL")
        time.sleep(1)
