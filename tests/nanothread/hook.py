"""Usage: hook.py BUILD

Tests the Python package's import hook on stand-ins for Dr.Jit's wheel.
"""

import json
import shutil
import unittest

from stand_ins import BUILD, REPORT, StandIns, add_drjit, drop_in, stock, write


class Hook(StandIns):
    def install(self, version):
        """Lays the package out as its wheel does, in a new environment that becomes the one in use."""
        self.launcher = self.python(version)
        self.site = next(self.launcher.parent.parent.glob("lib/*/site-packages"))
        shutil.copytree(BUILD / "nanothread", self.site / "libpool")
        write(self.site / "libpool.pth", "import libpool\n")

    def ours(self, generation):
        return self.site / "libpool" / generation / "libnanothread.so"

    def assert_runs_on(self, library, warning=None, code="import drjit", **variables):
        result = self.launch("-Werror", "-c", code + REPORT, **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(json.loads(result.stdout)["loaded"], [str(library)] if library else [])
        self.assertEqual(result.stderr.count("\n"), 1 if warning else 0, result.stderr)
        self.assertIn(warning or "", result.stderr)

    def test_each_generation(self):
        for version, name in {
            "0.4.0": "0.4",
            "1.1.0": "1.0",
            "1.3.1": "1.2",
            "1.5.0": "1.4",
        }.items():
            self.install(version)
            self.assert_runs_on(self.ours(name))
            self.assert_runs_on(self.ours(name), code="from drjit.detail import __name__")

    def test_it_follows_the_programs_own_path(self):
        self.install("1.5.0")
        other = add_drjit(self.root / "other", "1.0.5")
        code = f"import sys; sys.path.insert(0, {str(other)!r}); import drjit"
        self.assert_runs_on(self.ours("1.0"), code=code)

    def test_a_python_without_drjit_loads_one_module_and_no_library(self):
        self.install("9.0.0")
        self.assert_runs_on(None, code="import importlib.util as u; assert u.find_spec('drjit')")
        listing = ("-c", "import sys; print(*sys.modules)")
        modules = set(self.launch(*listing).stdout.split())
        write(self.site / "libpool.pth", "import sys\n")
        self.assertEqual(modules - set(self.launch(*listing).stdout.split()), {"libpool"})

    def test_what_is_unknown_gets_stock_and_one_warning(self):
        twice = "import drjit, drjit.detail, importlib; importlib.reload(drjit.detail)"
        for version in ("0.3.2", "1.6.0", "1.5.0.dev1", "1.5.0+local"):
            self.install(version)
            self.assert_runs_on(stock(self.site), f"no drop-in for Dr.Jit {version} ", twice)
        (self.site / "drjit-1.5.0.dist-info").mkdir()  # as `pip install --target --upgrade` leaves
        self.assert_runs_on(stock(self.site), "cannot tell the version")
        self.assert_runs_on(stock(self.site), LP_DROP_IN="0")
        self.assert_runs_on(stock(self.site), code="import sys; sys.stderr = None; import drjit")

    def test_a_drop_in_that_cannot_load_gets_stock_and_one_warning(self):
        self.install("1.5.0")
        code = (
            "import sys; sys.modules['ctypes'] = None; import libpool.loading as l; l.load_for(%r)"
        )
        self.assert_runs_on(None, "ctypes", code % str(self.site / "drjit"))
        self.ours("1.4").write_text("damaged")
        self.assert_runs_on(stock(self.site), str(self.ours("1.4")))

    def test_the_switch_as_people_type_it(self):
        self.install("1.5.0")
        for off in ("0", "off", "False", " OFF ", "no\r", "Disabled"):
            self.assert_runs_on(stock(self.site), LP_DROP_IN=off)
        for on in ("", " ", "1", "On", "true", "auto"):
            self.assert_runs_on(self.ours("1.4"), LP_DROP_IN=on)
        self.assert_runs_on(self.ours("1.4"), "LP_DROP_IN='of\\nf' is neither", LP_DROP_IN="of\nf")
        code = "import os; os.environ['LP_DROP_IN'] = '0'; import drjit"
        self.assert_runs_on(stock(self.site), code=code)

    def test_a_drjit_that_came_first_stays_on_stock_with_one_warning(self):
        self.install("1.5.0")
        write(self.site / "earlier.pth", "import drjit\n")
        self.assert_runs_on(stock(self.site), "was loaded first")
        self.assert_runs_on(stock(self.site), LP_DROP_IN="0")

    def test_a_preloaded_drop_in_stays_unless_it_is_the_wrong_one(self):
        self.install("1.5.0")
        self.assert_runs_on(drop_in("1.4"), LD_PRELOAD=str(drop_in("1.4")))
        retry = "try:\n import drjit\nexcept ImportError:\n import drjit"
        result = self.launch("-c", retry, LD_PRELOAD=str(drop_in("1.2")))
        self.assertEqual(result.returncode, 1)
        self.assertIn("ImportError: libpool: Dr.Jit 1.5.0 needs the drop-in 1.4", result.stderr)
        self.install("1.6.0.dev1")
        self.assert_runs_on(drop_in("1.4"), LD_PRELOAD=str(drop_in("1.4")))

    def test_children_inherit_nothing(self):
        self.install("1.5.0")
        report = self.assert_loads(self.ours("1.4"), "-c", "import drjit" + REPORT)
        self.assertNotIn("LD_PRELOAD", report["environment"])

    def test_the_report_says_why_there_is_no_drop_in(self):
        for version, variables, reason in (
            (None, {}, "has no Dr.Jit"),
            ("1.6.0", {}, "no drop-in for Dr.Jit 1.6.0"),
            ("1.5.0", {"LP_DROP_IN": "off"}, "LP_DROP_IN turns"),
        ):
            self.install(version)
            result = self.launch("-m", "libpool", **variables)
            self.assertEqual((result.returncode, result.stderr), (1, ""))
            self.assertIn(reason, result.stdout)


if __name__ == "__main__":
    unittest.main()
