"""Usage: workloads.py WORKLOAD,... SECONDS [PAUSES_LIBRARY]

Repeats each workload for that long after a warm-up, checks its results, and prints the number of
repeats, the wall time and the CPU time. NAME@THREADS sets Dr.Jit's thread count for that workload
and those after it. With the library of pauses.c, threads are paused meanwhile.
"""

import ctypes
import os
import resource
import sys
import time
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
from drjit.llvm import UInt32

PAUSED_POOL_SIZE = 3


def kernels(width):
    """100 dependent kernels. Dr.Jit makes a unit of up to 16,384 elements."""

    def run():
        x = dr.arange(UInt32, width)
        for _ in range(100):
            x += 1
            dr.eval(x)
        assert np.array_equal(x.numpy(), np.arange(width) + 100)

    return run


def kernel_and_gap(seconds):
    """One kernel, and then a pause, as while a program reads a file or waits for a GPU."""
    start = dr.arange(UInt32, 65536)
    dr.eval(start)

    def run():
        assert (start + 1).numpy()[-1] == 65536
        time.sleep(seconds)

    return run


def sionna_paths():
    """The paths between two antennas in a street, with up to three reflections."""
    mi.set_variant("llvm_ad_mono_polarized")
    from sionna import rt

    scene = rt.load_scene(rt.scene.simple_street_canyon)
    scene.tx_array = scene.rx_array = rt.PlanarArray(
        num_rows=1, num_cols=1, pattern="iso", polarization="V"
    )
    scene.add(rt.Transmitter("tx", position=[-32, 10, 32]))
    scene.add(rt.Receiver("rx", position=[22, 0, 1.5]))
    solver = rt.PathSolver()

    def delays():
        return np.sort(solver(scene, max_depth=3, samples_per_src=10_000).tau.numpy(), axis=None)

    first = delays()
    assert first.size > 1

    def run():
        assert np.allclose(delays(), first, rtol=1e-5, atol=0)

    return run


def cornell_box(variant, side, samples):
    mi.set_variant(variant)
    description = mi.cornell_box()
    description["sensor"]["film"].update(width=side, height=side)
    scene = mi.load_dict(description)
    first = np.array(mi.render(scene, spp=samples, seed=1))

    def run():
        mi.set_variant(variant)
        assert np.allclose(mi.render(scene, spp=samples, seed=1), first, rtol=1e-4, atol=1e-6)

    return run


def tasks():
    """Straight into the nanothread that Dr.Jit has loaded."""
    pool, pauses = nanothread(), ctypes.CDLL(sys.argv[3])

    def run():
        assert pauses.submit_batch(pool.task_submit_dep, pool.task_wait_and_release)

    return run


WORKLOADS = {
    "scalar-render": lambda: cornell_box("scalar_rgb", 128, 4),
    "llvm-render": lambda: cornell_box("llvm_ad_rgb", 128, 16),
    "tiny-render": lambda: cornell_box("llvm_ad_rgb", 16, 1),
    "small-kernels": lambda: kernels(1000),
    "wide-kernels": lambda: kernels(65536),
    "gaps-1ms": lambda: kernel_and_gap(0.001),
    "gaps-10ms": lambda: kernel_and_gap(0.01),
    "sionna": sionna_paths,
    "tasks": tasks,
}


def nanothread():
    maps = Path("/proc/self/maps").read_text().splitlines()
    (path,) = {line.split(maxsplit=5)[5] for line in maps if "libnanothread" in line}
    is_stock = Path(path).parent.samefile(Path(dr.__file__).parent)
    assert is_stock != ("libnanothread" in os.environ.get("LD_PRELOAD", "")), path
    return ctypes.CDLL(path)


def start_pauses(library):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for thread in os.listdir("/proc/self/task"):
        assert ctypes.CDLL(library).pause_often(int(thread)) == 0


def repeat(run, seconds):
    repeats, wall, cpu = 0, time.perf_counter(), time.process_time()
    while repeats == 0 or time.perf_counter() - wall < seconds:
        run()
        repeats += 1
    print(repeats, time.perf_counter() - wall, time.process_time() - cpu, flush=True)


def main():
    names, seconds, *pauses = sys.argv[1:]
    pool = nanothread()
    if pauses:
        pool.pool_set_size(None, PAUSED_POOL_SIZE, 0)
    for name, _, threads in (workload.partition("@") for workload in names.split(",")):
        if threads:
            dr.set_thread_count(int(threads))
        run = WORKLOADS[name]()
        run()
        if pauses:
            start_pauses(*pauses)
        repeat(run, float(seconds))


if __name__ == "__main__":
    main()
