"""Mark a folder or a zip archive of submissions into a CSV file. This runs the students' code: see docs/teaching.md.

python scripts/mark_class.py SUBMISSIONS [--out build/marks.csv] [--timeout 60] [--seed 0]
"""

import argparse
import csv
import json
import re
from collections import Counter
from itertools import count
from pathlib import Path

from make_handouts import ROOT, add_source_option, handouts, read_sources, user_path
from marking import Marked, mark
from nbformat import NotebookNode, v4
from submissions import Submission, find_submissions

COLUMNS = ("student", "assignment", "visible", "hidden", "automatic", "written", "failed", "notes", "file", "feedback")


def feedback_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}-feedback")


def keep_earlier(table: Path) -> None:
    """The teacher may have typed marks into the last table, and comments into its feedback."""
    names = (table.with_suffix(f".{number}{table.suffix}") for number in count(1))
    kept = next(name for name in names if not (name.exists() or feedback_folder(name).exists()))
    for old, new in ((table, kept), (feedback_folder(table), feedback_folder(kept))):
        if old.exists():
            old.rename(new)
            print(f"The earlier {old.name} is now {new.name}.")


def write_feedback(submission: Submission, marked: Marked, source: NotebookNode, folder: Path) -> str:
    lines = [f"**Automatic marks: {marked.visible:g} visible and {marked.hidden:g} hidden.**"]
    lines += [f"- failed: {name}" for name in marked.failed] + [f"- {note}" for note in marked.notes]
    notebook = source | {"cells": [v4.new_markdown_cell("\n".join(lines)), *marked.cells]}
    stem = re.sub(r"[^\w-]+", "_", submission.student)[:50] + f"-{submission.assignment}"
    paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.ipynb" for number in count(1))
    path = next(path for path in paths if not path.exists())
    folder.mkdir(exist_ok=True)
    path.write_text(json.dumps(notebook, indent=1), encoding="utf-8")
    return path.name


def as_text(text: str) -> str:
    """Students choose their files' names, and a spreadsheet would take some of them for a formula."""
    text = text.encode(errors="replace").decode()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Mark a class into a CSV file. This runs the students' code.")
    parser.add_argument("submissions", type=user_path, help="a folder, a zip archive or one notebook")
    parser.add_argument("--out", type=user_path, default=ROOT / "build" / "marks.csv", help="the CSV file")
    parser.add_argument("--timeout", type=int, default=60, help="the seconds that one cell may take")
    parser.add_argument("--seed", type=int, default=0, help="chooses the hidden checks' random inputs")
    add_source_option(parser)
    arguments = parser.parse_args(words)
    place, table = arguments.submissions, arguments.out
    if not place.exists():
        parser.error(f"{place} does not exist.")
    if table.suffix.lower() != ".csv" or table.resolve().is_relative_to(place.resolve()):
        parser.error("--out must name a .csv file outside the folder of submissions.")
    if arguments.timeout < 1 or not 0 <= arguments.seed < 2**32:
        parser.error("--timeout must be at least 1, and --seed from 0 to 2³² − 1.")
    sources = read_sources(arguments.source)
    handouts(sources)  # it refuses a source whose markers are wrong
    found = find_submissions(place, sources)
    if not found:
        parser.error(f"{place} is empty.")

    copies = Counter((each.student, each.assignment) for each in found if not each.problem)
    table.parent.mkdir(parents=True, exist_ok=True)
    keep_earlier(table)
    with table.open("w", newline="", encoding="utf-8-sig", buffering=1) as file:  # Excel needs the signature
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        for each in found:
            row = {"student": as_text(each.student), "assignment": each.assignment, "file": as_text(each.file)}
            if each.problem:
                row |= {"notes": as_text(f"not marked: {each.problem}"), "automatic": "0" * each.is_notebook}
            else:
                marked = mark(each.cells, sources[each.assignment], arguments.timeout, arguments.seed)
                twice = ["one of several from this student"] * (copies[each.student, each.assignment] > 1)
                row |= {
                    "visible": f"{marked.visible:g}",
                    "hidden": f"{marked.hidden:g}",
                    "automatic": f"{marked.visible + marked.hidden:g}",
                    "failed": " ".join(marked.failed),
                    "notes": "; ".join(twice + marked.notes),
                    "feedback": write_feedback(each, marked, sources[each.assignment], feedback_folder(table)),
                }
            writer.writerow(row)
            print(f"{row['automatic']:>3}  {row['file']}  {row['notes']}".rstrip(), flush=True)

    unmarked = [as_text(f"{each.file}: {each.problem}") for each in found if each.problem]
    print(f"\nMarked {len(found) - len(unmarked)} of {len(found)} into {table}.")
    if unmarked:
        print("Not understood:", *unmarked, sep="\n  ")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit("\nStopped. The CSV file has the marks so far.") from None
    except OSError as error:
        raise SystemExit(f"Marking stopped: {error}") from None
