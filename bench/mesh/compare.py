"""Times the renderer of examples/mesh on libpool and on oneTBB, in turn, and prints a table.

Options that are not listed here go to the renderer.
"""

import argparse
import hashlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# The first is compared with the best of the others, column by column.
CONTENDERS = {
    "libpool": ["render-mesh"],
    "oneTBB, OpenEXR's threads": ["render-mesh-onetbb"],
    "oneTBB, serial EXR": ["render-mesh-onetbb", "--serial-exr"],
}


class Column(NamedTuple):
    title: str
    layout: str
    more_is_better: bool = False


COLUMNS = [
    Column("First pass", "{:.3f} s"),
    Column("Without loading", "{:.3f} s"),
    Column("Frames a second", "{:.2f}", more_is_better=True),
    Column("CPU time", "{:.2f} s"),
    Column("Peak memory", "{:.1f} MiB"),
    Column("Peak threads", "{:.0f}"),
]


def figure(pattern: str, output: str) -> float:
    found = re.search(pattern, output)
    if not found:
        sys.exit(f"The renderer's output has no '{pattern}':\n{output}")
    return float(found[1])


def measure(command: list[str]) -> tuple[list[float], str]:
    """Gives a figure for each column, and a hash of the frames."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([*command, "--output", folder], stdout=log, stderr=log)
        threads = 0
        while True:
            threads = max(threads, os.stat(f"/proc/{child.pid}/task").st_nlink - 2)
            ended, status, used = os.wait4(child.pid, os.WNOHANG)
            if ended:
                break
            time.sleep(0.02)
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
        if child.returncode:
            sys.exit(f"{command[0]} ended with status {child.returncode}:\n{output}")
        frames = hashlib.sha256()
        for frame in sorted(Path(folder).iterdir()):
            frames.update(frame.read_bytes())
    first_pass = figure(r"First pass after (\S+)", output)
    figures = [
        first_pass,
        first_pass - figure(r"triangles after (\S+)", output),
        figure(r"(\S+) a second", output),
        used.ru_utime + used.ru_stime,
        used.ru_maxrss / 1024,
        threads,
    ]
    return figures, frames.hexdigest()


def compare(programs: Path, arguments: list[str], rounds: int) -> dict[str, list[float]]:
    """Gives each contender's medians. They take turns at going first."""
    runs: dict[str, list[list[float]]] = {name: [] for name in CONTENDERS}
    hashes = set()
    order = list(CONTENDERS)
    for _ in range(rounds):
        for name in order:
            program, *flags = CONTENDERS[name]
            figures, frames = measure([str(programs / program), *flags, *arguments])
            runs[name].append(figures)
            hashes.add(frames)
        order.append(order.pop(0))
    if len(hashes) > 1:
        sys.exit("The programs saved different frames.")
    return {name: [statistics.median(column) for column in zip(*runs[name])] for name in runs}


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("programs", type=Path, help="the example's build folder")
    parser.add_argument("mesh")
    parser.add_argument("--threads", default="2,64", help="a list, such as the default: 2,64")
    parser.add_argument("--rounds", type=int, default=5, help="processes for each row")
    given, rest = parser.parse_known_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")

    print_row("Threads", "Parallel layer", *(column.title for column in COLUMNS))
    print_row("---:", "---", *["---:"] * len(COLUMNS))
    for threads in given.threads.split(","):
        medians = compare(given.programs, [given.mesh, "--threads", threads, *rest], given.rounds)
        for name, figures in medians.items():
            print_row(threads, name, *(c.layout.format(f) for c, f in zip(COLUMNS, figures)))
        ratios = [
            max(peers) / ours if column.more_is_better else ours / min(peers)
            for column, ours, *peers in zip(COLUMNS, *medians.values())
        ]
        print_row(threads, "Cost over the best", *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
