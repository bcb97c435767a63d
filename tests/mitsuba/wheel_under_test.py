"""The Mitsuba and Dr.Jit of this virtual environment, and how to run programs on them."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

DRJIT = Path(find_spec("drjit").origin).parent.resolve()

# Dr.Jit 0.4 predates LLVM 16, and 1.5 cannot compile Mitsuba's kernels with LLVM 15.
LLVM_VERSIONS = range(8, 16) if version("drjit").startswith("0.") else range(18, 100)

UNSET = ("LD_PRELOAD", "LP_THREADS", "LP_DROP_IN", "PYTHONPATH")


def find_llvm():
    """DRJIT_LIBLLVM_PATH, or else the newest libLLVM that is installed and suits this Dr.Jit."""
    if chosen := os.environ.get("DRJIT_LIBLLVM_PATH"):
        return chosen
    found = []
    for pattern in ("lib*/libLLVM*.so*", "lib/*/libLLVM*.so*", "lib/llvm*/lib/libLLVM*.so*"):
        for path in Path("/usr").glob(pattern):
            major = re.match(r"libLLVM(?:-|\.so\.)(\d+)", path.name)
            if (
                major
                and int(major[1]) in LLVM_VERSIONS
                and path.exists()
                and "i386" not in str(path)
            ):
                found.append((int(major[1]), str(path)))
    if not found:
        sys.exit(
            f"this Dr.Jit needs an LLVM in {LLVM_VERSIONS}: `make setup`, or DRJIT_LIBLLVM_PATH"
        )
    return max(found)[1]


def describe():
    cores = len(os.sched_getaffinity(0))
    return f"Mitsuba {version('mitsuba')}, Dr.Jit {version('drjit')}, {find_llvm()}, {cores} cores"


def environment(**variables):
    """Dr.Jit keeps its kernel cache under HOME, and NumPy would start spinning threads."""
    kept = {k: v for k, v in os.environ.items() if k not in UNSET}
    ours = {"HOME": sys.prefix, "DRJIT_LIBLLVM_PATH": find_llvm(), "OPENBLAS_NUM_THREADS": "1"}
    return kept | ours | variables


def run_workloads(launcher, *arguments, timeout, **variables):
    """Runs workloads.py, on stock nanothread if `launcher` is None."""
    command = [sys.executable, "-B", Path(__file__).with_name("workloads.py"), *map(str, arguments)]
    return subprocess.run(
        [launcher, *command] if launcher else command,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
