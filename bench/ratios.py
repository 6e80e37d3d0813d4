"""What the benchmarks of sandboxes share: their peer, and the rows of their tables."""

from statistics import median

TRUE = ["bash", "-c", "true"]
#: For `docker run`, as far as it can do what a sandbox does.
HARDENED = [
    *("--user=1000", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--memory=512m", "--cpus=1", "--pids-limit=100"),
    *("--tmpfs=/tmp:size=64m", "--tmpfs=/home/agent/.cache:size=64m"),
]
HEADING = "| | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|"

#: Our seconds and the peer's, for each round.
Rounds = list[tuple[float, float]]


def row(what: str, peer: str, rounds: Rounds, most: float = 0, faster: float | None = None) -> None:
    """The target, unless it is 0: at `most` that many times the peer's, or that much `faster`."""
    ours, theirs = (milliseconds(median(times)) for times in zip(*rounds, strict=True))
    ratio = median(ours / theirs for ours, theirs in rounds)
    if faster is None:
        shown, target = f"{ratio:.2f}× the time", verdict(most, ratio <= most)
    else:
        shown, target = f"{1 / ratio:.1f}× faster", verdict(faster, 1 / ratio >= faster)
    print(f"| {what} | {ours} | {peer}: {theirs} | {shown} | {target} |", flush=True)


def verdict(target: float, is_met: bool) -> str:
    return f"{target:g}, {'met' if is_met else 'missed'}" if target else ""


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{1 if seconds < 0.02 else 0}f} ms"
