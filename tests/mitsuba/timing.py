"""Times Mitsuba and Dr.Jit on stock nanothread and on the drop-in, in alternating processes."""

import argparse
import sys
from collections import defaultdict
from statistics import median

from wheel_under_test import describe, run_workloads

WORKLOADS = (
    "scalar-render,llvm-render,tiny-render,small-kernels,wide-kernels,gaps-1ms,gaps-10ms,sionna,"
    "llvm-render@64,wide-kernels@64,sionna@64"
)


def measure(launcher, workloads, seconds):
    """Yields each workload's milliseconds for one repeat, as (workload, clock), value."""
    result = run_workloads(launcher, workloads, seconds, timeout=600)
    if result.returncode:
        sys.exit(f"{result.stderr}workloads.py ended with status {result.returncode}")
    for workload, line in zip(workloads.split(","), result.stdout.splitlines(), strict=True):
        repeats, wall, cpu = map(float, line.split())
        yield (workload, "wall"), 1000 * wall / repeats
        yield (workload, "CPU"), 1000 * cpu / repeats


def summary(values):
    return f"{median(values):.4g} ({min(values):.4g} to {max(values):.4g})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--rounds", type=int, default=5, help="processes of each (default: 5)")
    parser.add_argument(
        "--seconds", type=float, default=0.4, help="of each workload (default: 0.4)"
    )
    parser.add_argument("--workloads", default=WORKLOADS, help="(default: %(default)s)")
    options = parser.parse_args()
    print(describe(), flush=True)

    stock, ours = defaultdict(list), defaultdict(list)
    turns = [(None, stock), (options.launcher, ours)]
    for _ in range(options.rounds):
        for launcher, times in turns:
            for row, value in measure(launcher, options.workloads, options.seconds):
                times[row].append(value)
        turns.reverse()
    print(f"{'Milliseconds: median (range)':30}{'stock':>32}{'drop-in':>32}{'ratio':>8}")
    for row in stock:
        ratio = median(ours[row]) / median(stock[row])
        print(f"{', '.join(row):30}{summary(stock[row]):>32}{summary(ours[row]):>32}{ratio:8.2f}")


if __name__ == "__main__":
    main()
