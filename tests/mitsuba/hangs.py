"""Runs each script of blocking.py at each thread count, and fails unless all of them pass."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from blocking import SCRIPTS
from wheel_under_test import environment


def outcome(launcher, script, threads, timeout):
    """Whether it passed, and a few words."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-B", Path(__file__).with_name("blocking.py")]
        command += [script, str(threads), folder]
        start = time.perf_counter()
        try:
            result = subprocess.run(
                [launcher, *command] if launcher else command,
                env=environment(),
                stdout=subprocess.PIPE,
                text=True,
                timeout=timeout,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return False, "hung"
    verdict = f"status {result.returncode}" if result.returncode else "passed"
    return (
        not result.returncode,
        f"{verdict} in {time.perf_counter() - start:.1f} s  {result.stdout}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher", nargs="?", help="without it, they run on stock nanothread")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8, 64])
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=list(SCRIPTS))
    parser.add_argument("--timeout", type=float, default=120, help="seconds (default: 120)")
    options = parser.parse_args()
    failures = 0
    for script in options.scripts:
        for threads in options.threads:
            passed, text = outcome(options.launcher, script, threads, options.timeout)
            print(f"{script:26}{threads:3} threads  {text}".rstrip(), flush=True)
            failures += not passed
    if failures:
        sys.exit(f"{failures} of the runs did not pass.")


if __name__ == "__main__":
    main()
