"""Draws libpool beside the best peer of each row, as SVG."""

from html import escape

from model import LIBPOOL, LIBRARIES, Entry, Results, Row, format_time

WIDTH = 860
MARGIN = 20
TOP = 74
ROW_HEIGHT = 36
BAR_LEFT = 340
BAR_LENGTH = 290
BAR_HEIGHT = 12
OURS, THEIRS, INK, FAINT = "#0969da", "#afb8c1", "#1f2328", "#59636e"


def text(x: float, y: float, content: str, style: str = "") -> str:
    content = escape(content.replace(" us", " µs"))
    return f'<text x="{x:.1f}" y="{y}" {style}>{content}</text>'


def bar(y: int, entry: Entry, longest: float, colour: str) -> list[str]:
    length = max(1.0, BAR_LENGTH * entry.time / longest)
    label = f"{LIBRARIES[entry.library]} {format_time(entry.time)}"
    size = f'width="{length:.1f}" height="{BAR_HEIGHT}"'
    return [
        f'<rect x="{BAR_LEFT}" y="{y}" {size} fill="{colour}"/>',
        text(BAR_LEFT + length + 6, y + 10, label, f'font-size="12" fill="{FAINT}"'),
    ]


def draw_row(y: int, row: Row, ours: Entry, peer: Entry) -> list[str]:
    longest = max(ours.time, peer.time)
    return [
        f'<path d="M{MARGIN} {y - 5}H{WIDTH - MARGIN}" stroke="#eaeef2"/>',
        text(MARGIN, y + 17, row.title),
        *bar(y, ours, longest, OURS),
        *bar(y + BAR_HEIGHT + 2, peer, longest, THEIRS),
        text(
            WIDTH - MARGIN,
            y + 17,
            f"{ours.time / peer.time:.2f}",
            'text-anchor="end" font-weight="bold"',
        ),
    ]


def draw(results: Results, machine: str) -> str | None:
    """Returns None unless some row has both libpool and a peer."""
    pairs = [(row, results.best(row, LIBPOOL), results.best_peer(row)) for row in results.rows]
    rows = [(row, ours, peer) for row, ours, peer in pairs if ours and peer]
    if not rows:
        return None
    height = TOP + ROW_HEIGHT * len(rows) + 6
    title = "libpool and the fastest peer in each workload"
    subtitle = f"Median time; shorter is better. {results.threads} threads on {machine}."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"',
        f' viewBox="0 0 {WIDTH} {height}" font-size="13" fill="{INK}"',
        ' font-family="Helvetica, Arial, DejaVu Sans, sans-serif">',
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="#ffffff"/>',
        text(MARGIN, 30, title, 'font-size="17" font-weight="bold"'),
        text(MARGIN, 52, subtitle, f'fill="{FAINT}"'),
        text(WIDTH - MARGIN, 52, "libpool / peer", f'text-anchor="end" fill="{FAINT}"'),
    ]
    for index, (row, ours, peer) in enumerate(rows):
        parts += draw_row(TOP + ROW_HEIGHT * index, row, ours, peer)
    return "\n".join([*parts, "</svg>", ""])
