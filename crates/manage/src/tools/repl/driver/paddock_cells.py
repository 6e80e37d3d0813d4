"""Compiles a cell into the steps that run it."""

from __future__ import annotations

import ast
import codeop
import itertools
import linecache
import warnings
from types import CodeType
from typing import Any

from paddock_loop import awaits

# Python 3.7 has no such flag.
ALLOW_AWAIT: int = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)


def steps(source: str, name: str) -> list[tuple[CodeType, bool]]:
    """Each with whether it runs in the event loop. The last one gives the cell's value."""

    def build(tree: Any, mode: str = "exec", flags: int = 0) -> Any:
        return compile(tree, name, mode, ALLOW_AWAIT | flags, dont_inherit=True)

    def block(statements: Any) -> Any:
        tree.body = list(statements)
        return build(tree)

    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = build(source, flags=ast.PyCF_ONLY_AST)
    body = tree.body
    last = body.pop() if body and isinstance(body[-1], ast.Expr) else None
    statements = block(body)
    ending = [(build(ast.Expression(last.value), "eval"), starts_a_loop(last))] if last else []
    if not awaits(statements) and not any(awaits(code) for code, _ in ending):
        return [(statements, False)] + [(code, False) for code, _ in ending]
    parts = [(block(part), apart) for apart, part in itertools.groupby(body, starts_a_loop)]
    return [(code, awaits(code) or not apart) for code, apart in parts + ending]


def starts_a_loop(statement: ast.AST) -> bool:
    """Such a statement cannot run inside another loop."""
    return any(
        isinstance(node, ast.Attribute)
        and (getattr(node.value, "id", None), node.attr) == ("asyncio", "run")
        for node in ast.walk(statement)
    )


def is_complete(source: str) -> bool:
    """Code that no further line can mend counts too: running it reports the error."""
    prompt = codeop.CommandCompiler()
    prompt.compiler.flags |= ALLOW_AWAIT
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return prompt(source) is not None
    except Exception:
        return True
