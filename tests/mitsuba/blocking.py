"""Usage: blocking.py SCRIPT THREADS FOLDER

Runs one of the scripts in which OpenEXR blocks on tasks that it has given to nanothread, and checks
the pixels that end up in FOLDER.
"""

import sys
import threading
import time
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
from render import require, wait_for_writes


def noise(seed, side=256):
    """With few levels, since many make the compression slow."""
    return np.random.default_rng(seed).integers(16, size=(side, side, 3)).astype(np.float32) / 16


def require_pixels(path, image):
    require(np.array_equal(mi.Bitmap(str(path)), image), f"{path} is not what was written")


def write_later(path, image):
    mi.Bitmap(image).write_async(str(path))


def write_after_async(folder):
    write_later(folder / "a.exr", noise(1))
    time.sleep(0.2)
    mi.Bitmap(noise(2)).write(str(folder / "b.exr"))
    wait_for_writes()
    require_pixels(folder / "a.exr", noise(1))
    require_pixels(folder / "b.exr", noise(2))


def many_async(folder):
    bitmaps = {folder / f"{seed}.exr": mi.Bitmap(noise(seed)) for seed in range(40)}
    for path, bitmap in bitmaps.items():
        bitmap.write_async(str(path))
    wait_for_writes()
    for path, bitmap in bitmaps.items():
        require_pixels(path, np.array(bitmap))


def write_and_load_textures(folder):
    """The textures are plugins of one scene, which Mitsuba loads in tasks."""
    scene = {"type": "scene"}
    for seed in range(8):
        path = str(folder / f"{seed}.exr")
        mi.Bitmap(noise(seed)).write(path)
        texture = {"type": "bitmap", "filename": path, "raw": True}
        scene[f"ball{seed}"] = {
            "type": "sphere",
            "bsdf": {"type": "diffuse", "reflectance": texture},
        }
    loaded = mi.traverse(mi.load_dict(scene))
    for seed in range(8):
        pixels = loaded[f"ball{seed}.bsdf.reflectance.data"]
        require(np.array_equal(pixels, noise(seed)), f"texture {seed} is not what was written")


def other_threads():
    """The state and the nanoseconds of CPU time of each, by its number."""
    found = {}
    for thread in Path("/proc/self/task").iterdir():
        try:
            state = (thread / "stat").read_text().rpartition(")")[2].split()[0]
            found[int(thread.name)] = state, int((thread / "schedstat").read_text().split()[0])
        except OSError:
            pass  # it has ended
    del found[threading.get_native_id()]
    return found


def is_open(path):
    return any(link.resolve() == path for link in Path("/proc/self/fd").iterdir())


def one_compresses():
    """Of two workers, one blocks in the write. The other goes on, so no spare is called."""
    threads = int(sys.argv[2])
    counts_caller = tuple(map(int, dr.__version__.split(".")[:2])) >= (1, 4)
    return threads == 1 or threads - counts_caller == 2


def lone_async(folder):
    """Also checks that the compression is parallel. A thread that waits for a CPU counts as one
    at work, so that this holds on a busy machine."""
    path, image = folder / "a.exr", noise(1, side=2048)
    samples = [other_threads()]
    write_later(path, image)
    while not path.exists() or is_open(path):
        time.sleep(0.002)
        samples.append(other_threads())
    require_pixels(path, image)
    wait_for_writes()

    before = samples[0]
    times = [ns - before.get(thread, ("", 0))[1] for thread, (_, ns) in samples[-1].items()]
    at_work = [sum(state == "R" for state, _ in sample.values()) for sample in samples]
    share = max(times) / sum(times)
    overlap = sum(count > 1 for count in at_work) / sum(count > 0 for count in at_work)
    print(f"busiest thread {share:.0%}, several at work {overlap:.0%}", end="")
    require(one_compresses() or (share < 0.8 and overlap > 0.25), "compression is serial")


SCRIPTS = {
    script.__name__: script
    for script in (
        write_after_async,
        many_async,
        write_and_load_textures,
        lone_async,
    )
}

if __name__ == "__main__":
    mi.set_variant("scalar_rgb")
    dr.set_thread_count(int(sys.argv[2]))
    SCRIPTS[sys.argv[1]](Path(sys.argv[3]).resolve())
