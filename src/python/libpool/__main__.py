"""Says which thread pool Dr.Jit gets in this Python and why, and tests it.

The exit status is 0 if that is libpool and it works, and 1 if not.
"""

import argparse
import subprocess
import sys

from .choice import SWITCH, NoDropIn, drop_in, find_drjit, identify, is_off

# A new Python that imports Dr.Jit first shows what a user's program gets.
SELF_TEST = "import drjit, libpool.selftest; libpool.selftest.run(drjit)"


def explain() -> None:
    folder = find_drjit()
    if not folder:
        raise NoDropIn("this Python has no Dr.Jit. Install Mitsuba, or use the Python that has it.")
    print(f"Dr.Jit:    {folder}")
    if is_off():
        raise NoDropIn(f"{SWITCH} turns the drop-in off.")
    version, generation = identify(folder)
    print(f"Library:   {drop_in(generation)}")
    print(f"Because:   Dr.Jit {version} has nanothread's generation {generation}", flush=True)


def main() -> int:
    argparse.ArgumentParser(prog="python -m libpool", description=__doc__).parse_args()
    print(f"Python:    {sys.executable}")
    try:
        explain()
    except NoDropIn as reason:
        print(f"Library:   {'stock nanothread' if find_drjit() else 'none'}\nBecause:   {reason}")
        return 1
    flags = {
        "-I": sys.flags.isolated,
        "-E": sys.flags.ignore_environment,
        "-s": sys.flags.no_user_site,
    }
    command = [sys.executable, *(flag for flag, given in flags.items() if given), "-c", SELF_TEST]
    status = subprocess.call(command)
    print(f"Self-test: failed with status {status}" if status else "Self-test: passed")
    return 1 if status else 0


if __name__ == "__main__":
    sys.exit(main())
