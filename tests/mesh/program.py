"""Runs the renderer of examples/mesh as its users do. Usage: program.py BUILD_FOLDER"""

import signal
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from itertools import accumulate
from pathlib import Path

PROGRAMS = Path(sys.argv.pop(1)).resolve()
BENCH = Path(__file__).resolve().parents[2] / "bench/mesh"
WIDTH, HEIGHT = 40, 34
SIZE = ["--width", str(WIDTH), "--height", str(HEIGHT)]

CORNERS = b"v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
SQUARE = CORNERS + b"f 1 2 4\nf 2 3 4\n"

AS_PEOPLE_SAVE_IT = {
    "crlf.obj": SQUARE.replace(b"\n", b"\r\n"),
    "bom.obj": b"\xef\xbb\xbf" + SQUARE,
    "UPPER.OBJ": SQUARE,
    "my meshes/carré 1.obj": SQUARE,
    "quad.obj": CORNERS + b"f 1 2 3 4\n",
    "relative.obj": CORNERS + b"f -4 -3 -1\nf -3 -2 -1\n",
    "blanks.obj": b"\n  " + SQUARE.replace(b" ", b" \t").replace(b"\n", b" \n\n"),
    "comments.obj": b"# caf\xe9\n" + SQUARE.replace(b"\n", b" # note\n") + b"# no line break",
    "numbers.obj": SQUARE.replace(b"v 1 1 0", b"v +1.0 10e-1 .0 0.5 0.5 0.5"),
    "exported.obj": b"mtllib gone.mtl\no a\n"
    + CORNERS
    + b"vt 0 0\nvn 0 0 1\nusemtl x\ns off\nf 1/1/1 2/1/1 4/1/1\ng b\nf 2//1 3//1 4//1\n",
}

BROKEN = [
    (b"", "the file is empty"),
    (CORNERS, "no faces"),
    (SQUARE[:14], "line 2: the file seems cut short"),
    (SQUARE[:-3], "line 6: the file seems cut short"),
    (CORNERS + b"f 1 2\n", "line 5: a face needs three corners"),
    (CORNERS + b"f 1 2 3 5\n", "line 5: a corner is none of the 4 vertices"),
    (CORNERS + b"f 0 1 2\n", "line 5: a corner"),
    (CORNERS + b"f 1 2 -5\n", "line 5: a corner"),
    (CORNERS + b"f 1 2 4294967299\n", "line 5: a corner"),
    (b"v 1 2\n" + SQUARE, "line 1: a vertex needs three coordinates"),
    (b"v 1,5 2 3\n" + SQUARE, "line 1: a coordinate"),
    (b"v nan 2 3\n" + SQUARE, "line 1: a coordinate"),
    (b"v 1e39 2 3\n" + SQUARE, "line 1: a coordinate"),
    (b"v 1 1 1\n" * 3 + b"f 1 2 3\n", "at one point"),
    (SQUARE.decode().encode("utf-16"), "UTF-16"),
    (SQUARE.replace(b"\n", b"\r"), "CR alone"),
    (b"solid stl\nfacet normal 0 0 1\nendsolid\n", "no Wavefront OBJ file"),
]


def red_channel(exr):
    """Decodes the renderer's own kind of file: B, G and R as floats, in ZIP blocks of 16 lines."""
    at = 8
    while exr[at]:  # each attribute has a name, a type, a size and a value
        at = exr.index(b"\0", exr.index(b"\0", at) + 1) + 1
        at += 4 + struct.unpack_from("<i", exr, at)[0]
    rows = []
    for offset in struct.unpack_from(f"<{-(-HEIGHT // 16)}Q", exr, at + 1):
        first_row, size = struct.unpack_from("<ii", exr, offset)
        block = bytearray(exr[offset + 8 : offset + 8 + size])
        if size < min(16, HEIGHT - first_row) * WIDTH * 12:  # or else it did not compress
            split = bytes(accumulate(zlib.decompress(block), lambda a, b: (a + b - 128) % 256))
            block = bytearray(split)
            block[0::2], block[1::2] = split[: len(split) // 2], split[len(split) // 2 :]
        rows += list(struct.iter_unpack(f"<{WIDTH}f", block))[2::3]
    return rows


class Renderer(unittest.TestCase):
    program = PROGRAMS / "render-mesh"

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.square = self.save("square.obj", SQUARE)

    def save(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return path

    def run_on(self, *arguments):
        command = [self.program, *SIZE, "--frames", "1", *arguments]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=120, check=False
        )

    def frames(self, *arguments):
        output = Path(tempfile.mkdtemp(dir=self.folder), "new folder")
        result = self.run_on("--output", output, *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("Rendering: 100%", result.stderr)
        return [frame.read_bytes() for frame in sorted(output.iterdir())]

    def expect_error(self, arguments, message, status=1):
        result = self.run_on(*arguments)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertIn(message, result.stderr)


class Libpool(Renderer):
    def test_a_sunlit_square_stands_before_the_sky(self):
        red = red_channel(self.frames(self.square, "--passes", "64")[0])
        self.assertEqual(len(red), HEIGHT)
        self.assertTrue(all(value > 0 for row in red for value in row))
        # The sky's red is 0.25 (1 + 0.8 y), and these corners look down by y = 0.09 and 0.70.
        self.assertAlmostEqual(red[0][0], 0.233, delta=0.005)
        self.assertAlmostEqual(red[-1][0], 0.11, delta=0.005)
        self.assertGreater(sum(red[HEIGHT // 2][16:24]) / 8, 0.3)

    def test_threads_do_not_change_the_frames(self):
        wanted = self.frames(self.square, "--frames", "5", "--threads", "1", "--serial-exr")
        self.assertEqual(len(set(wanted)), 5)
        for threads in "1", "2", "8":
            self.assertEqual(self.frames(self.square, "--frames", "5", "--threads", threads), wanted)

    def test_ctrl_c_saves_the_frame_so_far(self):
        command = [self.program, *SIZE, "--passes", "1000000", self.square]
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as child:
            self.addCleanup(child.kill)
            self.assertIn("First pass", child.stdout.readline())
            child.send_signal(signal.SIGINT)
            self.assertIn("Saved 1 of 8 frames", child.communicate(timeout=120)[0])
        self.assertEqual(child.returncode, 130)
        (frame,) = (self.folder / "frames").iterdir()
        self.assertTrue(all(value > 0 for value in red_channel(frame.read_bytes())[-1]))

    def test_a_frame_that_cannot_be_saved_is_an_error(self):
        (self.folder / "frames/frame-0001.exr").mkdir(parents=True)
        self.expect_error([self.square, "--frames", "6"], "frame-0001.exr")
        self.expect_error([self.square, "--output", self.square / "below"], "square.obj/below")


class OneTbb(Libpool):
    program = PROGRAMS / "render-mesh-onetbb"


class Input(Renderer):
    def test_meshes_as_people_save_them(self):
        wanted = self.frames(self.square)
        self.assertNotEqual(self.frames(self.save("half.obj", CORNERS + b"f 1 2 4\n")), wanted)
        for name, content in AS_PEOPLE_SAVE_IT.items():
            with self.subTest(name):
                self.assertEqual(self.frames(self.save(name, content)), wanted)

    def test_broken_meshes(self):
        self.expect_error(["gone.obj"], "cannot read gone.obj: No such file or directory")
        self.expect_error(["."], "cannot read .: Is a directory")
        for content, message in BROKEN:
            with self.subTest(content):
                self.expect_error([self.save("broken.obj", content)], message)
        self.assertFalse((self.folder / "frames").exists())

    def test_wrong_options(self):
        self.expect_error([], "Name one mesh", 2)
        for value in "0", "-1", "32769", "4k", "", "99999999999":
            self.expect_error([self.square, "--width", value], "--width takes a number", 2)

    def test_the_comparison_finds_the_same_frames(self):
        knot = subprocess.check_output([sys.executable, BENCH / "knot.py", "--rings", "50"])
        command = [sys.executable, BENCH / "compare.py", PROGRAMS, self.save("knot.obj", knot)]
        table = subprocess.check_output([*command, "--rounds", "1", *SIZE], text=True, timeout=120)
        self.assertEqual(table.count("Cost over the best"), 2)


if __name__ == "__main__":
    unittest.main()
