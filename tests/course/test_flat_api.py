"""Notebook 05 writes API out in one cell. It must be the library's."""

from itertools import islice
from pathlib import Path

import nbformat
import pytest
import torch

import cltoolkit as cl

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "05_api.ipynb"


@pytest.mark.parametrize("seed", [0, 1])
def test_the_cell_learns_the_librarys_weights_bit_for_bit(seed):
    (cell,) = (cell for cell in nbformat.read(NOTEBOOK, 4).cells if "class MyAPI(" in cell.source)
    exec(cell.source, namespace := {"cl": cl, "torch": torch, "islice": islice})

    short = {"tasks": 4, "epochs": 2, "seed": seed, "device": "cpu"}
    ours = cl.prepare(namespace["MyAPI"], "rotated-fashion", **short)
    theirs = cl.prepare("api", "rotated-fashion", ramp=0, **short)
    while not theirs.finished:
        ours.learn_task()
        theirs.learn_task()
    assert (theirs.result.series("added_channels")[1:] > 0).all()
    torch.testing.assert_close(ours.network.state_dict(), theirs.network.state_dict(), rtol=0, atol=0)
