"""Fails if modules of a crate depend on each other in a circle. Cargo sees to the crates.

A module may use what its parent defines. Two modules in one folder may not use each other, at any
remove. Only paths are read, so a call of a method that a sibling implements is not seen.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

CRATES = Path(__file__).parent.parent / "crates"
TEXT = re.compile(r"//[^\n]*|'(?:\\.|[^'\\])'|r(#*)\".*?\"\1|\"(?:\\.|[^\"\\])*\"", re.DOTALL)
USE = re.compile(r"\buse ([^;]+);")
INLINE = re.compile(r"\b(?:crate|super|self)(?:::\w+)+")
INNERMOST_BRACES = re.compile(r"([\w:]+)\{([^{}]*)\}")


def paths(source: str) -> Iterator[list[str]]:
    code = TEXT.sub("", source.split("#[cfg(test)]\nmod tests {")[0])
    for tree in USE.findall(code):
        while INNERMOST_BRACES.search(tree):
            tree = INNERMOST_BRACES.sub(spread, tree)
        yield from (path.split()[0].split("::") for path in tree.split(",") if path.strip())
    yield from (path.split("::") for path in INLINE.findall(USE.sub("", code)))


def spread(group: re.Match[str]) -> str:
    return ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())


def absolute(module: Module, path: list[str]) -> Module:
    for part in path:
        step = {"crate": (), "super": module[:-1], "self": module}
        module = step.get(part, (*module, part))
    return module


def cycle(sources: Path) -> list[Module]:
    uses = {}
    for file in sources.rglob("*.rs"):
        parts = file.relative_to(sources).with_suffix("").parts
        module = parts[:-1] if parts[-1] in ("mod", "lib") else parts
        if not any(part.endswith("tests") for part in module):
            uses[module] = [absolute(module, path) for path in paths(file.read_text())]
    passed_on = {
        (*module, path[-1]): path for module, used in uses.items() for path in used if path
    }

    graph = defaultdict(set)
    for module, used in uses.items():
        for path in (passed_on.get(path, path) for path in used):
            for depth in range(1, len(module) + 1):
                ours, theirs = module[:depth], path[:depth]
                if ours != theirs and ours[:-1] == theirs[:-1] and theirs in uses:
                    graph[ours].add(theirs)
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


if __name__ == "__main__":
    found = [
        f"{sources.parent.name}: " + " uses ".join("::".join(module) for module in modules)
        for sources in sorted(CRATES.glob("*/src"))
        if (modules := cycle(sources))
    ]
    sys.exit("\n".join(found) or None)
