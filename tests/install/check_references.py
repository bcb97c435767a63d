"""Checks the relative links of Markdown pages, and the index of calls against the public headers."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

INDEX = Path("docs/api.md")
HEADERS = Path("include/pool")


def blank_out(pattern: str, text: str) -> str:
    """Removes each match but for its newlines, so that line numbers stay right."""
    return re.sub(pattern, lambda match: "\n" * match[0].count("\n"), text)


def prose_of(page: Path) -> str:
    return blank_out(r"(?ms)^ *```.*?^ *```", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    """Names the headings as GitHub does, which numbers those that repeat."""
    headings = re.findall(r"(?m)^#+ +(.*?) *$", prose_of(page))
    names = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {*names, *(f"{name}-{n}" for name, count in names.items() for n in range(1, count))}


def broken_links(page: Path) -> Iterator[str]:
    prose = blank_out(r"`[^`]*`", prose_of(page))
    for link in re.finditer(r"\]\(([^)\s]+)[^)]*\)", prose):
        url = urlsplit(link[1])
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        line = prose.count("\n", 0, link.start()) + 1
        if not target.exists():
            yield f"{page}:{line}: {link[1]}: there is no such file"
        elif url.fragment and target.suffix == ".md" and url.fragment not in anchors_of(target):
            yield f"{page}:{line}: {link[1]}: there is no such heading"


def declared_calls() -> set[tuple[str, str]]:
    declaration = r"(?m)^(?:LP_API|static inline) [^(;]*\b(lp_[a-z]\w*)\("
    calls = {
        (header.name, call)
        for header in HEADERS.glob("*.h")
        for call in re.findall(declaration, header.read_text(encoding="utf-8"))
    }
    return calls - {(header, f"{call}_sized") for header, call in calls}


def indexed_calls() -> set[tuple[str, str]]:
    """Takes each row's call with the header that its section names."""
    calls = set()
    for section in prose_of(INDEX).split("\n## "):
        header = re.search(r"<pool/(.+?)>", section)
        for call in re.findall(r"(?m)^\| `(lp_\w+)`", section):
            calls.add((header[1] if header else "any header", call))
    return calls


def index_faults() -> Iterator[str]:
    declared, indexed = declared_calls(), indexed_calls()
    for header, call in sorted(declared - indexed):
        yield f"{INDEX}: {call} is missing under {header}"
    for header, call in sorted(indexed - declared):
        yield f"{INDEX}: {call} is not declared in {header}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, nargs="+")
    pages = parser.parse_args().pages
    faults = [*index_faults(), *(fault for page in pages for fault in broken_links(page))]
    for fault in faults:
        print(fault, file=sys.stderr)
    print(f"references: {len(faults)} faults in {len(pages)} pages and the index of calls")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
