"""Installs the wheel in the ways that users do, and runs the real Mitsuba on it."""

import re
import subprocess
import unittest
import zipfile
from pathlib import Path

from environments import CHECKOUT, OPTIONS, Environment, WithMitsuba
from wheel_under_test import DRJIT

SCENE = """<scene version="3.0.0">
  <integrator type="direct"/>
  <sensor type="perspective">
    <transform name="to_world"><lookat origin="0, 0, 4" target="0, 0, 0" up="0, 1, 0"/></transform>
    <sampler type="independent"><integer name="sample_count" value="2"/></sampler>
    <film type="hdrfilm">
      <integer name="width" value="256"/><integer name="height" value="256"/><rfilter type="box"/>
    </film>
  </sensor>
  <shape type="sphere"/>
  <emitter type="constant"/>
</scene>"""

# The tests' own environment lends its Mitsuba to those that have none.
LENT = {"PYTHONPATH": str(DRJIT.parent)}


class Installs(WithMitsuba):
    def test_a_script_renders(self):
        script = CHECKOUT / "tests/mitsuba/render.py"
        self.env.run(self.env.python, "-B", script, self.library, self.root, "3")

    def test_the_mitsuba_command_renders_the_same_image(self):
        """It starts a native program, whose libraries the loader's log shows."""
        (self.root / "scene.xml").write_text(SCENE)
        # In Mitsuba 3.8, the command cannot render a scalar variant, on stock nanothread either.
        command = (self.env.folder / "bin/mitsuba", "-m", "llvm_ad_rgb", "-t3", "scene.xml", "-o")
        for switch in ("on", "off"):
            log = self.env.run(*command, f"{switch}.exr", LD_DEBUG="libs", LP_DROP_IN=switch).stderr
            (native,) = re.findall(
                r"(\d+):\s+transferring control: .*/mitsuba/mitsuba$", log, re.MULTILINE
            )
            started = re.findall(
                rf"\b{native}:\s+calling init: (.*(?:nanothread.so|/fd/\d+))$", log, re.MULTILINE
            )
            self.assertEqual([("/drjit/" in path) for path in started], [switch == "off"], started)
        same = "a, b = (numpy.array(mi.Bitmap(f)) for f in ('on.exr', 'off.exr')); assert (a == b).all()"
        self.env.run(
            self.env.python,
            "-c",
            f"import mitsuba as mi, numpy; mi.set_variant('scalar_rgb'); {same}; assert a.std() > 0",
        )

    def test_multiprocessing(self):
        self.env.run(self.env.python, Path(__file__).with_name("processes.py"), self.library)

    def test_the_report(self):
        report = self.env.run(self.env.python, "-m", "libpool").stdout
        for line in (f"Library:   {self.library}", "Kernel:    correct", "Self-test: passed"):
            self.assertIn(line + "\n", report)

    def test_the_switch(self):
        self.assertEqual(self.env.loaded(LP_DROP_IN="0"), self.env.site / "drjit/libnanothread.so")

    def test_with_the_launcher_too(self):
        launchers = OPTIONS.launcher.parents[1] / "nanothread" / self.library.parent.name
        self.assertEqual(self.env.loaded(OPTIONS.launcher).parent, launchers)
        self.assertEqual(self.env.loaded(OPTIONS.launcher, "nice"), self.library)

    def test_user_and_target_folders(self):
        env = Environment(self.root / "system", system_site_packages=True)
        user = {"PYTHONUSERBASE": str(self.root / "user"), **LENT}
        env.pip("install", "--no-index", "--user", "--ignore-installed", self.wheel, **user)
        self.assertIn(self.root / "user", env.loaded(**user).parents)

        target = self.root / "target"
        env.pip("install", "--no-index", "--target", target, self.wheel)
        path = f"{target}:{DRJIT.parent}"
        self.assertIn(target, env.loaded(code="import libpool, mitsuba", PYTHONPATH=path).parents)
        report = env.run(env.python, "-m", "libpool", status=1, PYTHONPATH=path).stderr
        (advised,) = re.findall(r"put (.*) first in PYTHONPATH", report)
        env.run(env.python, "-m", "libpool", PYTHONPATH=f"{advised}:{path}")

    def test_from_git_and_uninstalling(self):
        env = Environment(self.root / "from-git")
        before = set(env.folder.rglob("*"))
        failure = env.run(env.python, "-m", "pip", "install", self.url, status=1, CC="false").stderr
        self.assertIn("Building libpool needs GNU make, and compilers", failure)
        env.pip("install", "--no-index", "--no-compile", self.url)
        self.assertIn(str(env.site), env.run(env.python, "-m", "libpool", **LENT).stdout)
        env.pip("uninstall", "--yes", "libpool")
        self.assertEqual(set(env.folder.rglob("*")), before)
        self.assertEqual(env.loaded(**LENT).parent, DRJIT)

    @unittest.skipUnless(OPTIONS.wheel, "the portable wheel needs conda, mamba or micromamba")
    def test_the_portable_wheel_needs_nothing_from_its_builder(self):
        self.assertRegex(self.wheel.name, r"-py3-none-.*manylinux_2_17_")
        with zipfile.ZipFile(self.wheel) as wheel:
            libraries = [name for name in wheel.namelist() if ".so" in name]
        generations = ("0.4", "1.0", "1.2", "1.4")
        self.assertCountEqual(libraries, [f"libpool/{g}/libnanothread.so" for g in generations])
        for library in libraries:
            dynamic = subprocess.check_output(["readelf", "-d", self.env.site / library], text=True)
            self.assertNotRegex(dynamic, "RPATH|RUNPATH|STATIC_TLS|libatomic")


if __name__ == "__main__":
    unittest.main(verbosity=2)
