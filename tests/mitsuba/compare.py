"""Usage: compare.py LAUNCHER FOLDER

Runs render.py twice on stock nanothread and once on the drop-in, and compares the EXR files.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import mitsuba as mi
import numpy as np
from render import FILTERS, VARIANTS
from wheel_under_test import DRJIT, describe, environment

ADDED_IN_0_4_4 = {"core_count", "pool_work_until"}

# Threads add up a pixel's samples in any order. With the box filter there are only two, and a + b
# is b + a, so stock runs are identical and the drop-in must be too. With the Gaussian, two stock
# runs differ by a random amount, sometimes 0, which a third would often exceed. So there the limit
# is never less than what rounding allows: each of two images is a quotient of two sums of at most
# 25 * 2 positive float32 terms, and 4 * 50 * 2**-24 < 2e-5.
ROUNDING = {"box": 0.0, "gaussian": 2e-5}


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {name for name in listing.split()[2::3] if not name.startswith("_")}


def chosen_by(launcher):
    command = [launcher, sys.executable, "-c", "import os; print(os.environ['LD_PRELOAD'])"]
    return Path(subprocess.check_output(command, env=environment(), text=True).strip()).resolve()


def run(folder, library, threads, *launcher, **variables):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    script = Path(__file__).with_name("render.py")
    command = [*launcher, sys.executable, "-B", script, library, folder, *map(str, threads)]
    result = subprocess.run(command, env=environment(**variables), timeout=600, check=False)
    if result.returncode:
        sys.exit(f"the run for {folder} ended with status {result.returncode}")


def read(path):
    return np.array(mi.Bitmap(str(path)))


def difference(a, b):
    """The largest relative difference of any value; infinite if they cannot be compared."""
    if a.shape != b.shape or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return np.inf
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = np.maximum(np.maximum(abs(a), abs(b)), np.finfo(np.float32).tiny)
    return float((abs(a - b) / scale).max())


def shows_the_box(image):
    """Whether the left wall is red and the right one green."""
    side = len(image)
    middle = image[side // 3 : side // 2]
    left = middle[:, side // 16 : side // 8].mean(axis=(0, 1))
    right = middle[:, -side // 8 : -side // 16].mean(axis=(0, 1))
    return left[0] > 2 * left[1] > 0 and right[1] > 1.5 * right[0] > 0


def damaged_copies(image, exact):
    """What a faulty scheduler would leave, down to the smallest fault that must be noticed."""
    middle = len(image) // 2
    tile = np.s_[middle : middle + 8, middle : middle + 8]
    brightest = np.unravel_index(image.argmax(), image.shape)
    faults = {
        "a tile that never ran": (tile, 0),
        "a tile that ran twice": (tile, 2 * image[tile]),
        "a NaN": (brightest, np.nan),
        "one value off by 0.1%": (brightest, 1.001 * image[brightest]),
    }
    if exact:
        faults["one bit"] = (brightest, np.nextafter(image[brightest], np.float32(0)))
    for name, (where, value) in faults.items():
        copy = image.copy()
        copy[where] = value
        yield name, copy


def judge(folder, name, rounding):
    """Prints one row, and yields what is wrong."""
    first, second, ours = (read(folder / run / name) for run in ("stock-1", "stock-2", "drop-in"))
    own, found = difference(first, second), difference(first, ours)
    limit = max(own, rounding)
    print(f"{name:32}{own:14.1e}{found:16.1e}{limit:10.1e}")
    if not shows_the_box(first):
        yield "the stock image is no Cornell box"
    if found > limit:
        yield "the drop-in's image differs"
    for fault, copy in damaged_copies(ours, exact=rounding == 0):
        if difference(first, copy) <= limit:
            yield f"the comparison does not notice {fault}"


def main():
    launcher, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    stock, drop_in = DRJIT / "libnanothread.so", chosen_by(launcher)
    if unshared := (exports(stock) | ADDED_IN_0_4_4) ^ exports(drop_in):
        sys.exit(f"this Dr.Jit has another ABI generation: see {', '.join(sorted(unshared))}")
    mi.set_variant("scalar_rgb")
    cores = len(os.sched_getaffinity(0))
    counts = (max(2, cores), 2 * cores + 5)
    print(describe(), flush=True)

    run(folder / "stock-1", stock, counts)
    run(folder / "stock-2", stock, counts)
    run(folder / "drop-in", drop_in, counts, launcher)
    # Stock nanothread hangs in OpenEXR without workers, so render.py's own checks must do here.
    run(folder / "one-cpu", drop_in, [0], launcher, LP_THREADS="1")

    print(f"{'variant-filter-threads':32}{'stock : stock':>14}{'stock : drop-in':>16}{'limit':>10}")
    images = [(f"{v}-{f}-{n}.exr", f) for v in VARIANTS for f in FILTERS for n in counts]
    problems = [f"{name}: {p}" for name, f in images for p in judge(folder, name, ROUNDING[f])]
    if problems:
        sys.exit("\n".join(problems))
    print(f"All {len(images)} images match, and every damaged copy of them was rejected.")


if __name__ == "__main__":
    main()
