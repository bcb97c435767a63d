"""Parses a trace strictly, checks its structure, and prints one line for each thing in it."""

import json
import sys
from collections import defaultdict
from decimal import Decimal


def enclosing(spans, event):
    """The innermost span at the event's time, which is where a viewer ties an arrow."""
    around = [s for s in spans[event["tid"]] if s["ts"] < event["ts"] < s["ts"] + s["dur"]]
    return min(around, key=lambda span: span["dur"])


def check_nesting(spans):
    ends = []
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        assert span["ts"] >= 0 and span["dur"] > 0, span
        while ends and ends[-1] <= span["ts"]:
            ends.pop()
        assert not ends or span["ts"] + span["dur"] <= ends[-1], span
        ends.append(span["ts"] + span["dur"])


def main(path):
    with open(path, encoding="utf-8", errors="strict") as file:
        text = file.read()
    assert r'\\",' not in text, "Perfetto takes this for an escaped quote"
    trace = json.loads(text, parse_float=Decimal)
    tracks, spans, arrows = {}, defaultdict(list), defaultdict(dict)
    for event in trace["traceEvents"]:
        if event["ph"] == "X":
            spans[event["tid"]].append(event)
        elif event["ph"] in "sf":
            assert event["ph"] not in arrows[event["id"]], event
            arrows[event["id"]][event["ph"]] = event
        elif event["name"] == "thread_name":
            tracks[event["tid"]] = event["args"]["name"]
        else:
            print("process", event["args"]["name"])
    print(f"dropped {trace['otherData']['dropped_events']}.")
    for track, on_track in spans.items():
        check_nesting(on_track)
        print("track", tracks[track])
        for span in on_track:
            details = " ".join(f"{key}={value!a}" for key, value in span["args"].items())
            print(f"span {span['cat']} {span['name']!a} on {tracks[track]}: {details}")
    for ends in arrows.values():
        assert ends["s"]["ts"] <= ends["f"]["ts"], ends
        parent, child = (enclosing(spans, ends[phase])["name"] for phase in "sf")
        print(f"arrow {parent!a} -> {child!a}")


main(sys.argv[1])
