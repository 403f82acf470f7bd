"""Notebook 08 writes SD's update out in one cell. It must be the library's."""

from pathlib import Path

import nbformat
import pytest
import torch

import cltoolkit as cl

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "08_space_decoupling.ipynb"


@pytest.mark.parametrize(("tasks", "epsilon", "angle"), [(1, 0.97, 15), (4, 0.97, 15), (3, 1.0, 0), (5, 0.9, 40)])
def test_the_cell_protects_the_librarys_two_spaces(tasks, epsilon, angle):
    pixels = [
        task.train.take(slice(150))[0].flatten(1).double() for task in cl.data.load("rotated-fashion").tasks[:tasks]
    ]
    memory = cl.SpaceDecoupling(196, cl.Decoupling(angle))
    for inputs in pixels:
        memory.update(inputs, epsilon)
    (cell,) = (cell for cell in nbformat.read(NOTEBOOK, 4).cells if "def space_decoupling(" in cell.source)
    exec(cell.source, namespace := {"cl": cl, "torch": torch, "pixels": pixels, "memory": memory})

    sizes = [memory.sizes()[name] for name in ("kept_shared", "kept_residual")]
    written_out = namespace["space_decoupling"](pixels, epsilon, angle=angle)
    assert [basis.shape[1] for basis in written_out] == sizes and sum(sizes)
    for ours, theirs in zip(written_out, memory.basis.split(sizes, dim=1), strict=True):
        torch.testing.assert_close(ours @ ours.T, theirs @ theirs.T, atol=1e-8, rtol=0)
