"""Queries through psql, so that the example needs nothing but Debian's packages."""

import os
import subprocess


def query(sql: str, **values: str) -> str:
    """Returns the rows as text. `:'name'` in the SQL is that value, quoted by psql."""
    options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"]
    options += [f"--set={name}={value}" for name, value in values.items()]
    command = ["psql", *options, os.environ["DATABASE_URL"]]
    return subprocess.run(command, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout
