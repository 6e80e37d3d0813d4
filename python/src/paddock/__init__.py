"""Commands, files and a Python session in a hardened Docker sandbox.

>>> with Sandbox(workspace="project") as sandbox:
...     print(sandbox.execute("make test").stdout)
"""

from ._errors import (
    EditError,
    FileError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    SandboxError,
    WorkspaceError,
)
from ._results import Changes, Entry, Evaluation, Found, Match, Result, Transfer
from ._sandbox import Sandbox

__all__ = [
    "Changes",
    "EditError",
    "Entry",
    "Evaluation",
    "FileError",
    "Found",
    "IsDirectoryError",
    "Match",
    "NotDirectoryError",
    "NotFoundError",
    "PermissionDeniedError",
    "Result",
    "Sandbox",
    "SandboxError",
    "Transfer",
    "WorkspaceError",
]
