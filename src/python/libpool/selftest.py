"""The self-test of `python -m libpool`, for a process that has imported Dr.Jit."""

from __future__ import annotations

import ctypes
import os
import sys
from types import ModuleType

from .loading import generation_of, loaded

UNITS = 1000
ELEMENTS = 1_000_000  # enough for Dr.Jit to split a kernel among its threads


def require(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(f"Fault:     {fault}")


def test_tasks(pool: ctypes.CDLL) -> None:
    """A loop, and a task that depends on it."""
    ran: list[int] = []
    unit = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p)
    each, last = unit(lambda index, _: ran.append(index)), unit(lambda *_: ran.append(UNITS))
    submit = pool.task_submit_dep
    submit.restype = ctypes.c_void_p
    loop = ctypes.c_void_p(submit(None, None, 0, UNITS, each, None, 0, None, 1, 0))
    after = ctypes.c_void_p(submit(None, ctypes.byref(loop), 1, 1, last, None, 0, None, 1, 0))
    pool.task_release(loop)
    pool.task_wait_and_release(after)
    require(sorted(ran[:-1]) + ran[-1:] == list(range(UNITS + 1)), "tasks were lost or misordered")
    print(f"Tasks:     correct, in a pool of size {pool.pool_size(None)}")


def test_kernel(drjit: ModuleType) -> None:
    if not drjit.has_backend(drjit.JitBackend.LLVM):
        print("Kernel:    skipped, as Dr.Jit has found no LLVM (see DRJIT_LIBLLVM_PATH)")
        return
    total = drjit.sum(drjit.arange(drjit.llvm.UInt64, ELEMENTS))[0]
    require(total == ELEMENTS * (ELEMENTS - 1) // 2, f"a sum came out as {total}")
    print("Kernel:    correct")


def run(drjit: ModuleType) -> None:
    libraries = loaded()
    print(f"Loaded:    {', '.join(libraries) or 'no nanothread'}", flush=True)
    startup = os.path.join(os.path.dirname(__file__), "startup")
    require(
        len(libraries) == 1 and generation_of(libraries[0]) is not None,
        "programs do not get the drop-in. If Python does not read libpool.pth, as after "
        f"`pip install --target`, put {startup} first in PYTHONPATH.",
    )
    test_tasks(ctypes.CDLL(libraries[0]))
    test_kernel(drjit)
