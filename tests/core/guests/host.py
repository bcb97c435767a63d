"""Loads plugin.so as Python loads a module, runs Python code on its workers, forks, and exits."""

import ctypes
import os
import threading
import warnings
from pathlib import Path

Size = ctypes.c_size_t
RangeFn = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, Size, Size)
FAILURE = 42


def check_loop(plugin):
    units = []

    def collect(_arg, begin, end):
        units.extend(range(begin, end))
        return 0

    def run_loop(body):
        return plugin.lp_for_sized(None, Size(5000), RangeFn(body), None, None, Size(0))

    assert run_loop(collect) == 0
    assert sorted(units) == list(range(5000))
    assert run_loop(lambda _arg, _begin, _end: FAILURE) == FAILURE


def main():
    # A thread from before the load gets the library's thread-local storage late.
    loaded = threading.Event()
    results = []

    def use_once_loaded():
        loaded.wait()
        results.append(plugin.use_default_pool(None))

    older = threading.Thread(target=use_once_loaded, daemon=True)
    older.start()
    plugin = ctypes.CDLL(str(Path(__file__).with_name("plugin.so")))
    loaded.set()
    check_loop(plugin)
    older.join()
    assert results == [0]

    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    child = os.fork()
    if child == 0:
        os._exit(plugin.use_default_pool(None))
    assert os.waitpid(child, 0)[1] == 0


main()
