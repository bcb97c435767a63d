"""Tries to make the wheel's nanothread abort, by pausing its threads with SIGPROF, and does the same
to the drop-in. Fails if a run on the drop-in does; what stock does is only reported."""

import argparse
import subprocess
import sys
from collections import Counter

from wheel_under_test import DRJIT, describe, run_workloads

GRACE_SECONDS = 60


def outcome(options, launcher, variables):
    arguments = (options.workload, options.seconds, options.pauses)
    try:
        result = run_workloads(
            launcher, *arguments, timeout=options.seconds + GRACE_SECONDS, **variables
        )
    except subprocess.TimeoutExpired:
        return "hung"
    if result.returncode == 0:
        return "passed"
    last_line = result.stderr.strip().rpartition("\n")[2]
    return f"status {result.returncode}: {last_line}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("pauses", help="the library of pauses.c")
    parser.add_argument(
        "--workload", default="tasks", help="one from workloads.py (default: tasks)"
    )
    parser.add_argument("--runs", type=int, default=5, help="of each library (default: 5)")
    parser.add_argument("--seconds", type=float, default=3, help="in each run (default: 3)")
    options = parser.parse_args()
    bundled = [path.name for path in DRJIT.with_suffix(".libs").glob("libatomic*")]
    print(f"{describe()}\nBundled libatomic: {', '.join(bundled) or 'none'}", flush=True)

    setups = {
        "stock": (None, {}),
        "stock with the system's libatomic": (None, {"LD_PRELOAD": "libatomic.so.1"}),
        "drop-in": (options.launcher, {}),
    }
    outcomes = {name: Counter() for name in setups}
    for _ in range(options.runs):
        for name, setup in setups.items():
            outcomes[name][outcome(options, *setup)] += 1
    for name, counts in outcomes.items():
        for text, count in counts.most_common():
            print(f"{name:35}{count} of {options.runs}  {text}")
    if set(outcomes["drop-in"]) != {"passed"}:
        sys.exit("The drop-in did not pass.")


if __name__ == "__main__":
    main()
