"""Usage: processes.py LIBRARY

Renders here, and then in children of each of multiprocessing's kinds. All must use LIBRARY alone,
and get the same image.
"""

import multiprocessing
import sys
from pathlib import Path


def render(library):
    import drjit as dr
    import mitsuba as mi
    import numpy as np

    mi.set_variant("scalar_rgb")
    dr.set_thread_count(3)
    scene = mi.cornell_box()
    scene["sensor"]["film"].update(width=96, height=96, rfilter={"type": "box"})
    image = np.array(mi.render(mi.load_dict(scene), spp=2, seed=1))
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert {line.split(maxsplit=5)[5] for line in maps if "libnanothread" in line} == {library}
    assert image.std() > 0
    return image.tobytes()


if __name__ == "__main__":
    expected = render(sys.argv[1])
    for method in ("spawn", "forkserver", "fork"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(render, [sys.argv[1]] * 2) == [expected] * 2, method
