"""Plants faults one at a time in a copy of the project, and runs the checks on each."""

import argparse
import sys
from collections import Counter
from pathlib import Path

import faults
import orderings
from mutant import Mutant, SourceError
from scratch import CheckError, Scratch

PROJECT = Path(__file__).resolve().parents[2]

# By whether the mutant was caught, and whether a comment says that it cannot be.
VERDICTS = {
    (True, False): "caught",
    (False, True): "explained",
    (False, False): "SURVIVED",
    (True, True): "STALE",
}

ADVICE = {
    "SURVIVED": "Add a check for each survivor, or say above it: `Kept over ORDERING: reason`.",
    "STALE": "A check now catches each stale one, so remove its `Kept over` comment.",
}


def choose(mutants: list[Mutant], words: list[str]) -> list[Mutant]:
    def matches(mutant: Mutant, word: str) -> bool:
        return word in mutant.name or mutant.path.endswith(f"/{word}")

    for word in words:
        if not any(matches(mutant, word) for mutant in mutants):
            names = " ".join(mutant.name for mutant in mutants)
            raise SourceError(f"no mutant matches `{word}`. They are: {names}")
    return [each for each in mutants if not words or any(matches(each, word) for word in words)]


def run_controls(scratch: Scratch, mutants: list[Mutant]) -> None:
    scratch.build_models()
    for mutant in {(each.check, each.path): each for each in mutants}.values():
        if found := scratch.check(mutant, is_control=True):
            raise CheckError(f"a check fails with no fault planted: {found}")
    print("control: the checks pass with no fault planted", flush=True)


def judge(scratch: Scratch, mutant: Mutant) -> str:
    with scratch.planted(mutant):
        found = scratch.check(mutant)
    verdict = VERDICTS[found is not None, mutant.is_explained]
    place = f"{Path(mutant.path).name}:{mutant.line}"
    print(f"{verdict:9} {mutant.name:33} {place:13} {found or ''}".rstrip(), flush=True)
    return verdict


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/mutants", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the copy, which is kept in its tree/")
    parser.add_argument("words", nargs="*", help="parts of mutants' names, or names of files")
    given = parser.parse_args()
    scratch = Scratch(PROJECT, given.folder.resolve() / "tree")
    try:
        mutants = choose([*faults.find(scratch.root), *orderings.find(scratch.root)], given.words)
        run_controls(scratch, mutants)
        verdicts = Counter(judge(scratch, mutant) for mutant in mutants)
    except (SourceError, CheckError) as error:
        print(f"mutants: {error}", file=sys.stderr)
        return 2
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    print(f"mutants: {len(mutants)} planted, {counts}")
    advice = [text for verdict, text in ADVICE.items() if verdicts[verdict]]
    for text in advice:
        print(text, file=sys.stderr)
    return 1 if advice else 0


if __name__ == "__main__":
    sys.exit(main())
