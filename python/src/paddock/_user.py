"""The one user of a sandbox, for a framework whose calls may ask for another."""

import re
from dataclasses import dataclass

from ._sandbox import AsyncSandbox

_IDS = re.compile(r"uid=(?P<uid>\d+)(?:\((?P<name>[^)]*)\))? gid=(?P<gid>\d+)")


@dataclass(frozen=True)
class OnlyUser:
    #: The ways to name it. An image without `id` gives none.
    names: tuple[str, ...]

    @classmethod
    async def of(cls, sandbox: AsyncSandbox) -> "OnlyUser":
        """To be asked before an agent runs, since that could change the answer."""
        ids = _IDS.match((await sandbox.execute(["id"], cwd="/")).stdout)
        if ids is None:
            return cls(())
        return cls(tuple(filter(None, (ids["name"], ids["uid"], f"{ids['uid']}:{ids['gid']}"))))

    def refusal(self, user: str | None) -> str | None:
        if user is None or user in self.names:
            return None
        own = repr(self.names[0]) if self.names else "one user, which is not root"
        return f"Paddock cannot act as the user {user!r}: all in this sandbox runs as {own}"
