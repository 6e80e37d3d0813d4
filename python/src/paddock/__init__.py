"""Commands, files and a Python session in a hardened Docker sandbox.

>>> with Sandbox(workspace="project") as sandbox:
...     print(sandbox.execute("make test").stdout)
"""

from ._blocking import Pool, Process, Sandbox
from ._errors import (
    EditError,
    EndedError,
    FileError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    SandboxError,
    WorkspaceError,
)
from ._pool import AsyncPool
from ._process import AsyncProcess
from ._results import (
    AuditRecord,
    Changes,
    Check,
    Display,
    Entry,
    Evaluation,
    Found,
    Match,
    Output,
    Result,
    Transfer,
    Verification,
)
from ._sandbox import AsyncSandbox
from ._settings import Secret, Settings

__all__ = [
    "AsyncPool",
    "AsyncProcess",
    "AsyncSandbox",
    "AuditRecord",
    "Changes",
    "Check",
    "Display",
    "EditError",
    "EndedError",
    "Entry",
    "Evaluation",
    "FileError",
    "Found",
    "IsDirectoryError",
    "Match",
    "NotDirectoryError",
    "NotFoundError",
    "Output",
    "PermissionDeniedError",
    "Pool",
    "Process",
    "Result",
    "Sandbox",
    "SandboxError",
    "Secret",
    "Settings",
    "Transfer",
    "Verification",
    "WorkspaceError",
]
