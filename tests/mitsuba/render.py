"""Usage: render.py LIBRARY FOLDER THREADS...

Renders Mitsuba's Cornell box into FOLDER, in each variant and with each filter and thread count
(0: the automatic one). Fails unless LIBRARY is the nanothread that does the work.
"""

import ctypes
import itertools
import sys
import time
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
from wheel_under_test import DRJIT

# Mitsuba 3.8 fails to load its first LLVM scene after a scalar render, on stock nanothread too.
VARIANTS = ("llvm_ad_rgb", "scalar_rgb")
FILTERS = ("box", "gaussian")
SIDE = 192
SAMPLES = 2  # compare.py relies on it


def require(condition, message):
    if not condition:
        sys.exit(f"render.py: {message}")


def require_only(library):
    maps = Path("/proc/self/maps").read_text().splitlines()
    paths = {Path(line.split(maxsplit=5)[5]) for line in maps if "libnanothread" in line}
    require(paths == {library}, f"expected only {library} to be loaded, but found {paths}")


def set_threads(library, threads):
    """Asks Dr.Jit for that many threads, and checks that it passed the request to `library`."""
    dr.set_thread_count(threads)
    size = ctypes.CDLL(str(library)).pool_size(None)
    require(size == threads, f"Dr.Jit has {threads} threads, but {library} has {size}")


def render(variant, pixel_filter):
    mi.set_variant(variant)
    scene = mi.cornell_box()
    scene["sensor"]["film"].update(width=SIDE, height=SIDE, rfilter={"type": pixel_filter})
    return np.array(mi.render(mi.load_dict(scene), spp=SAMPLES, seed=1))


def wait_for_writes():
    """mi.Thread.wait_for_tasks(), but without the GIL: in 3.6, it keeps that from the writer."""
    library = DRJIT.with_name("mitsuba") / "libmitsuba.so"
    ctypes.CDLL(str(library))._ZN7mitsuba6Thread14wait_for_tasksEv()


def render_all(folder, threads):
    """Each file is written while the next image renders."""
    images = {}
    for variant, pixel_filter in itertools.product(VARIANTS, FILTERS):
        path = folder / f"{variant}-{pixel_filter}-{threads}.exr"
        images[path] = render(variant, pixel_filter)
        wait_for_writes()  # each write blocks a thread, so two could hang stock, too
        mi.Bitmap(images[path]).write_async(str(path))
    wait_for_writes()
    for path, image in images.items():
        require(np.array_equal(mi.Bitmap(str(path)), image), f"{path} is not what was rendered")


def seconds_on_other_threads():
    return time.process_time() - time.thread_time()


def main():
    library, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    require_only(library)
    for threads in map(int, sys.argv[3:]):
        if threads:
            set_threads(library, threads)
        total, others = time.process_time(), seconds_on_other_threads()
        render_all(folder, threads)
        share = (seconds_on_other_threads() - others) / (time.process_time() - total)
        require(threads < 2 or share > 0.01, f"the workers of {library} did nothing")
    require_only(library)


if __name__ == "__main__":
    main()
