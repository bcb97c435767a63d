"""Writes a ridged torus knot to standard output, as a Wavefront OBJ file."""

import argparse
import math
import sys
from collections.abc import Iterator

Vector = tuple[float, float, float]


def centre(turn: float) -> Vector:
    radius = 2 + math.cos(5 * turn)
    return radius * math.cos(2 * turn), math.sin(5 * turn), radius * math.sin(2 * turn)


def across(a: Vector, b: Vector) -> Vector:
    """The unit vector at right angles to both."""
    x, y, z = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
    length = math.hypot(x, y, z)
    return x / length, y / length, z / length


def lines(rings: int, sides: int) -> Iterator[str]:
    for ring in range(rings):
        turn = math.tau * ring / rings
        here, ahead = centre(turn), centre(turn + 1e-4)
        along = ahead[0] - here[0], ahead[1] - here[1], ahead[2] - here[2]
        out = across(along, (0, 1, 0))
        up = across(out, along)
        for side in range(sides):
            angle = math.tau * side / sides
            radius = 0.5 + 0.06 * math.sin(9 * angle + 60 * turn)
            a, b = radius * math.cos(angle), radius * math.sin(angle)
            x, y, z = (here[i] + a * out[i] + b * up[i] for i in range(3))
            yield f"v {x:.6f} {y:.6f} {z:.6f}\n"
    for ring in range(rings):
        if ring % 100 == 0:  # as a scene has parts; the loader's memory grows with the largest
            yield f"g part{ring // 100}\n"
        first, second = ring * sides + 1, (ring + 1) % rings * sides + 1
        for side in range(sides):
            after = (side + 1) % sides
            yield f"f {first + side} {second + side} {second + after}\n"
            yield f"f {first + side} {second + after} {first + after}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rings", type=int, default=2500, help="along the tube")
    parser.add_argument("--sides", type=int, default=200, help="around it; two triangles each")
    given = parser.parse_args()
    sys.stdout.writelines(lines(given.rings, given.sides))


if __name__ == "__main__":
    main()
