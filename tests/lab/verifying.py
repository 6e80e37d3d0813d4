"""Running `manage verify` and reading its report."""

from typing import Any

from harness.manage import Instance


def verify(box: Instance, *options: str, code: int = 0) -> Any:
    report = box.manage("verify", box, "--json", *options, code=code).json()
    assert report["instance"] == box.name and report["ok"] == (code == 0)
    return report


def checks(report: Any) -> dict[tuple[str, str], Any]:
    return {(row["service"], row["check"]): row for row in report["checks"]}


def rows_with(status: str, report: Any) -> set[str]:
    return {row["check"] for row in report["checks"] if row["status"] == status}
