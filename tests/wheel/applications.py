"""Runs Jupyter and Sionna RT on the wheel. Both are large downloads."""

import json
import unittest

from environments import CHECKOUT, LOADED, MITSUBA_WHEELS, WithMitsuba


class Applications(WithMitsuba):
    def test_a_notebook(self):
        self.env.pip("install", "--no-compile", "nbclient", "ipykernel")
        render = "import mitsuba as mi; mi.set_variant('scalar_rgb')\n"
        render += "assert mi.render(mi.load_dict(mi.cornell_box()), spp=1).numpy().std() > 0"
        cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        cells = [cell | {"source": source} for source in (render, LOADED)]
        path = self.root / "render.ipynb"
        path.write_text(
            json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})
        )
        self.env.run(
            self.env.folder / "bin/jupyter-execute", "--inplace", path, HOME=str(self.root)
        )
        (output,) = json.loads(path.read_text())["cells"][-1]["outputs"]
        self.assertEqual("".join(output["text"]), f"{self.library}\n")

    def test_sionna(self):
        mitsuba = [wheel for wheel in MITSUBA_WHEELS if wheel.name.startswith("mitsuba")]
        self.env.pip("install", "--no-compile", "sionna-rt", *mitsuba)
        solve = f"import sionna.rt, sys; sys.path.append({str(CHECKOUT / 'tests/mitsuba')!r})\n"
        solve += "sys.dont_write_bytecode = True; import workloads; workloads.sionna_paths()()"
        self.assertEqual(self.env.loaded(code=solve), self.library)


if __name__ == "__main__":
    unittest.main(verbosity=2)
