"""What test_notebooks.py runs inside a notebook's kernel."""

import os
import runpy
from contextlib import chdir
from tempfile import TemporaryDirectory

import ipywidgets as widgets

from cltoolkit.course import Explorer, Playground, Verdict
from cltoolkit.course.explorer import SAVE

checks_used = set()


def try_exercise(namespace, call, solution):
    """`call` is the exercise cell's last line, such as `check_bwt(bwt)`."""
    namespace = dict(namespace)
    verdict = eval(call, namespace)
    assert isinstance(verdict, Verdict) and verdict.state == "unsolved", f"{call} on the stub: {verdict}"
    exec(solution, namespace)
    verdict = eval(call, namespace)
    assert verdict.state == "right", f"{call} on the printed solution: {verdict}"
    checks_used.add(eval(call.partition("(")[0], namespace))


def try_wrong_answers(path):
    answers = runpy.run_path(path)
    cases = answers["WRONG"]
    for check, answer, *more in answers["RIGHT"]:
        assert (verdict := check(answer, *more)), f"{answer.__name__}, which is right: {verdict}"
    few = [check.__name__ for check in checks_used if [each[0] for each in answers["RIGHT"]].count(check) < 2]
    assert not few, f"{path} needs two other right answers for {few}"
    for check, answer, phrase, *more in cases:
        verdict = check(answer, *more)
        assert verdict.state == "wrong" and phrase in verdict.message, f"{answer.__name__}, for {phrase!r}: {verdict}"
    untried = checks_used - {check for check, *_ in cases}
    assert not untried, f"{path} has no wrong answer for {[check.__name__ for check in untried]}"


def count_widgets():
    return len(widgets.Widget.widgets if widgets.__version__ < "8" else widgets.widgets.widget._instances)


def work_explorers():
    assert Explorer.alive, "this notebook has no explorer"
    for explorer in list(Explorer.alive):
        if isinstance(explorer, Playground):  # its sliders train, and test_playground.py works them
            explorer.shelf.set_aside()  # or its cell, run again, would call the run saved and not live
        else:
            work(explorer)


def work(explorer):
    name, start, first = type(explorer).__name__, explorer.values, explorer.pixels()
    widget_count = count_widgets()

    def shown():
        if explorer.errors:
            raise explorer.errors[0]
        return bytes(explorer.image.value)

    assert len(explorer.controls) <= 4, f"{name} has too many controls"
    for control_name, control in explorer.controls.items():
        explorer.set(**start)
        pictures = {shown()}
        for index in (0, len(control.options) - 1):
            control.index = index
            pictures.add(shown())
        assert len(pictures) > 1 or len(control.options) == 1, f"{name}: {control_name} does not change the picture"
    for end in (0, -1):  # all controls at an end together
        explorer.set(**{key: control.options[end][1] for key, control in explorer.controls.items()})

    explorer.buttons["Reset"].click()
    assert explorer.values == start and (explorer.pixels() == first).all(), f"{name}: Reset gives another picture"
    for label, button in list(explorer.buttons.items()):
        explorer.set(**start)
        before = shown()
        if label == SAVE:
            with TemporaryDirectory() as folder, chdir(folder):
                button.click()
                assert shown() == before and len(os.listdir()) == 1, f"{name} cannot be saved"
            continue
        button.click()
        expected = start | dict(explorer.presets.get(label, {}))
        assert explorer.values == expected, f"{name}: {label!r} sets other values"
        changes = label not in explorer.presets or expected != start
        assert (shown() != before) == changes, f"{name}: {label!r} does not change the picture"
    assert len(explorer.table()) >= len(explorer.trained), f"{name}'s table lacks a run"
    assert count_widgets() == widget_count, f"{name} makes widgets as it is used; pass `progress` on to the run"
    if explorer.trained and explorer.to_json(explorer.trained[0]) is not None:
        table, picture = explorer.table(), explorer.pixels()[:-20]  # the small print will call the runs saved
        explorer.trained.clear()
        assert not explorer._restore() and explorer.table().equals(table), f"{name} loses its runs with the kernel"
        assert (explorer.pixels()[:-20] == picture).all()
    explorer.clear_button.click()
    assert shown() and explorer.table().empty
