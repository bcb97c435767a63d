"""Usage: launcher.py BUILD

Tests with-libpool on stand-ins for Dr.Jit's wheel.
"""

import os
import shutil
import signal
import subprocess
import unittest

from stand_ins import BUILD, REPORT, StandIns, add_drjit, drop_in, write


class Launcher(StandIns):
    def install(self, prefix, libdir):
        """Returns the installed drop-in for Dr.Jit 1.0."""
        folder = self.root / prefix / libdir / "libpool/nanothread"
        shutil.copytree(
            BUILD / "nanothread", folder, ignore=shutil.ignore_patterns("0.4", "1.[24]")
        )
        source = (BUILD / "bin/with-libpool").read_text()
        self.launcher = write(self.root / prefix / "bin/with-libpool", source)
        return folder / "1.0/libnanothread.so"

    def test_each_release_gets_its_generation(self):
        for version, generation in {
            "0.4.0": "0.4",
            "0.4.6": "0.4",
            "1.0.0": "1.0",
            "1.1.0": "1.0",
            "1.2.0": "1.2",
            "1.3.1": "1.2",
            "1.4.0": "1.4",
            "1.5.0.post1": "1.4",
        }.items():
            self.assert_loads(drop_in(generation), self.python(version), self.script)

    def test_unknown_versions_are_refused(self):
        for version in ("0.3.2", "0.4.10", "1.6.0", "1.10.0", "1.4.0.dev1", "11.4.0"):
            self.assert_refuses(
                f"no drop-in for Dr.Jit {version} ", self.python(version), self.script
            )

    def test_what_cannot_be_identified_is_refused(self):
        python = self.python(None)
        self.assert_refuses("has no Dr.Jit", python, self.script)
        add_drjit(self.script.parent, None)
        self.assert_refuses("cannot tell the version", python, self.script)
        self.assert_refuses("could not ask", write(self.root / "old", "#!/gone/python3\n"))
        self.assert_refuses("no such command", self.root / "absent", status=127)
        (self.root / "plain.py").touch()
        self.assert_refuses("with-libpool python ", self.root / "plain.py", status=126)
        self.assert_refuses("unknown option", "--frobnicate")
        self.assert_refuses("Usage")

    def test_the_search_follows_the_programs_own(self):
        python = self.python("1.5.0")
        path = {"PYTHONPATH": str(add_drjit(self.root / "path", "1.2.0"))}
        self.assert_loads(
            drop_in("1.2"), python, "-X", "utf8", "-Wignore", self.script, "-E", **path
        )
        self.assert_loads(drop_in("1.4"), python, "-uE", self.script, **path)
        add_drjit(self.root, "1.0.0")  # the working directory
        self.assert_loads(drop_in("1.4"), python, self.script)
        self.assert_loads(drop_in("1.0"), python, "-Bc", REPORT)
        add_drjit(self.script.parent, "0.4.2")
        self.assert_loads(drop_in("0.4"), python, "-W", "ignore", self.script)
        self.assert_loads(drop_in("1.4"), python, "-I", self.script)

    def test_a_script_gets_the_drop_in_of_its_own_python(self):
        plain, spaced = self.python("0.4.2"), self.python("1.2.0", "my venv")
        on_path = self.python("1.0.5")
        trampoline = "#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''"
        for head, generation in {
            f"#!{plain}": "0.4",
            f"#! {plain} -s": "0.4",
            "#!/usr/bin/env python3": "1.0",
            "#!/usr/bin/env -S python3 -u": "1.0",
            trampoline.format(plain): "0.4",
            trampoline.format(f'"{spaced}"'): "1.2",
            trampoline.format('"$(dirname -- "$0")"/python'): "1.2",
        }.items():
            write(spaced.with_name("mitsuba"), head + REPORT)
            path = f"{on_path.parent}:{spaced.parent}:{os.environ['PATH']}"
            self.assert_loads(drop_in(generation), "mitsuba", PATH=path)

    def test_arguments_input_and_environment_pass_through(self):
        arguments = ["two words", "", "*", "--help", "$HOME", "a\nb"]
        variables = {"python": "a", "script": "b", "flags": "c", "not.a.name": "d"}
        command = ["--", self.python("1.5.0"), self.script, *arguments]
        report = self.assert_loads(drop_in("1.4"), *command, **variables)
        self.assertEqual((report["arguments"], report["input"]), (arguments, "typed"))
        self.assertLessEqual(variables.items(), report["environment"].items())

    def test_exit_status_and_signals_pass_through(self):
        python = self.python("1.5.0")
        self.assertEqual(self.launch(python, "-c", "raise SystemExit(42)").returncode, 42)
        command = [self.launcher, python, "-uc", "import os; print(os.getpid()); input()"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=self.environment, **pipes) as child:
            self.assertEqual(int(child.stdout.readline()), child.pid)
            child.terminate()
            self.assertEqual(child.wait(), -signal.SIGTERM)

    def test_other_preloads_stay_but_another_nanothread_goes(self):
        python = self.python("0.4.2")
        given = self.assert_loads(drop_in("0.4"), python, self.script)["environment"]["LD_PRELOAD"]
        others = f"libm.so.6 {given.replace('/0.4/', '/1.4/')}:libc.so.6"
        report = self.assert_loads(drop_in("0.4"), python, self.script, LD_PRELOAD=others)
        self.assertEqual(report["environment"]["LD_PRELOAD"], f"libm.so.6:libc.so.6:{given}")

    def test_each_python_of_another_command_gets_its_own_drop_in(self):
        job = write(self.root / "job.sh", '#!/bin/bash\n"$1" -c "$2"')
        outer = {"LD_PRELOAD": str(drop_in("1.2"))}
        for version, generation in {"0.4.2": "0.4", "1.5.0": "1.4"}.items():
            arguments = (self.python(version), "import drjit" + REPORT)
            self.assert_loads(drop_in(generation), "bash", job, *arguments)
            self.assert_loads(drop_in(generation), job, *arguments, **outer)
            self.assert_loads(drop_in(generation), self.launcher, job, *arguments)
        self.assertEqual(self.launch("sh", "-c", "exit 42").returncode, 42)

    def test_another_command_keeps_its_path_and_its_sitecustomize(self):
        python, own = self.python("1.0.5"), self.root / "own"
        write(own / "sitecustomize.py", "import os; os.environ['CUSTOMIZED'] = 'yes'")
        command = ("nice", python, "-c", "import drjit" + REPORT)
        report = self.assert_loads(drop_in("1.0"), *command, PYTHONPATH=str(own))
        self.assertEqual(report["environment"]["CUSTOMIZED"], "yes")
        write(own / "sitecustomize.py", "import what_is_missing")
        self.assertIn("what_is_missing", self.launch(*command, PYTHONPATH=str(own)).stderr)

    def test_the_switch_turns_it_off_for_any_drjit(self):
        for version in ("1.5.0", "9.0.0"):
            variables = {"LP_DROP_IN": " Off ", "LD_PRELOAD": str(drop_in("1.2"))}
            result = self.launch(self.python(version), self.script, **variables)
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            self.assertIn('"loaded": []', result.stdout)

    def test_installed_layouts(self):
        python = self.python("1.0.5")
        for index, libdir in enumerate(("lib", "lib64", "lib/x86_64-linux-gnu")):
            library = self.install(f"prefix-{index}", libdir)
            self.assert_loads(library, python, self.script)
        (self.root / "link").symlink_to(self.launcher)
        self.launcher = self.root / "link"
        self.assert_loads(library, python, self.script)
        self.assert_refuses("1.4/libnanothread.so is missing", self.python("1.5.0"), self.script)

    def test_paths_that_the_loader_would_split(self):
        python = self.python("1.0.5", "my venv")
        child = f"import subprocess, sys; subprocess.run([sys.executable, {str(self.script)!r}])"
        for prefix in ("my tools", "a:b", "$LIB"):
            library = self.install(prefix, "lib")
            self.assert_loads(library, python, self.script)
            self.assert_loads(library, python, "-c", child)
            for _ in range(2):  # the second finds the link there
                self.assert_loads(library, "nice", python, "-c", "import drjit" + REPORT)
        (self.root / f"with-libpool-{os.geteuid()}").chmod(0o777)
        self.assert_refuses("yours alone", python, self.script)


if __name__ == "__main__":
    unittest.main()
