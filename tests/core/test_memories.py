"""The memories, against the papers' formulas written out in NumPy."""

import copy
import gc
import types
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import torch
from core_tools import assert_basis_of, assert_close, identical, projector, randn, rotation
from hypothesis import given
from hypothesis import strategies as st

import cltoolkit as cl
from cltoolkit.memories import MAX_DIM, DecoupledNullSpace, InputSummary, NullSpace, TRGPMemory, rules

KINDS = [cl.GPM, cl.DualGPM, TRGPMemory, NullSpace, cl.SpaceDecoupling, DecoupledNullSpace]


def inputs_for(seed, samples, dim, rank=None):
    """Inputs of at most this rank, with a falling spectrum in directions of their own."""
    rank = dim if rank is None else min(rank, dim)
    return randn(seed, samples, rank) * 0.7 ** torch.arange(rank) @ rotation(seed + 1, dim)[:rank]


def used(kind, dim=8):
    memory = kind(dim)
    for seed in (0, 10):
        memory.update(inputs_for(seed, 30, dim), 0.9)
    return memory


def printed_gpm(M, inputs, epsilon):
    """API Eq. 5 and 6."""
    R = inputs.numpy().T
    inside = M @ M.T @ R
    U, values, _ = scipy.linalg.svd(R - inside)
    u = 0
    while (values[:u] ** 2).sum() + (inside**2).sum() < (epsilon - 1e-11) * (R**2).sum():
        u += 1
    return np.hstack([M, U[:, :u]])


# A task: a seed, its samples, their rank (0 for all-zero inputs), ε, and the coordinates added before it.
epsilons = st.sampled_from([0.5, 0.8, 0.9, 0.97, 1.0])
one_task = st.tuples(
    st.integers(0, 2**32), st.integers(1, 30), st.integers(0, 12), epsilons, st.sampled_from([0, 0, 0, 1, 5])
)
streams = st.lists(one_task, min_size=1, max_size=6)


@given(st.integers(1, 10), streams)
def test_gpm_and_dualgpm_both_follow_the_printed_rule(dim, stream):
    gpm, dual, M = cl.GPM(dim), cl.DualGPM(dim), np.zeros((dim, 0))
    for number, (seed, samples, rank, epsilon, extra) in enumerate(stream):
        dim += extra
        inputs, gradient = inputs_for(seed + 100 * number, samples, dim, rank), randn(seed, 3, dim)
        M = printed_gpm(np.pad(M, ((0, extra), (0, 0))), inputs, epsilon)  # API Eq. 9
        for memory in (gpm, dual):
            memory.grow(extra)
            memory.update(inputs, epsilon)
            assert memory.rank == M.shape[1]
            assert_basis_of(memory.basis, M, 1e-6)
            assert_close(memory.project(gradient), gradient - gradient @ projector(M), 1e-6)  # API Eq. 3
        assert gpm.stored == gpm.rank
        assert dual.stored == min(dual.rank, dim - dual.rank)


@pytest.mark.parametrize("epsilon", [0.3, 0.5, 0.75])
def test_tied_singular_values_give_the_same_rank_and_energy(epsilon):
    axes = rotation(0, 12)
    memories = cl.GPM(12), cl.DualGPM(12)
    for memory in memories:
        memory.update(axes[:7], 1.0)
        memory.update(axes[7:11], epsilon)  # four directions of equal energy
        taken = int(np.ceil(4 * epsilon))
        assert memory.rank == 7 + taken
        assert float((axes[7:11] @ memory.basis).square().sum()) == pytest.approx(taken)


def test_dualgpm_switches_to_the_complement_and_back():
    axes, memory = torch.eye(10, dtype=torch.float64), cl.DualGPM(10)
    seen = [(memory.rank, memory.stored, memory.holds_complement)]
    for count in (5, 6, 10):
        memory.update(axes[:count], 1.0)
        seen.append((memory.rank, memory.stored, memory.holds_complement))
    assert not memory.project(randn(0, 2, 10)).any()
    for extra in (3, 8):
        memory.grow(extra)
        seen.append((memory.rank, memory.stored, memory.holds_complement))
        assert_basis_of(memory.basis, torch.eye(memory.dim, dtype=torch.float64)[:, :10])
    assert seen == [(0, 0, False), (5, 5, False), (6, 4, True), (10, 0, True), (10, 3, True), (10, 10, False)]


def reachable_tensors(root):
    seen, waiting = set(), [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type | types.ModuleType | types.FunctionType):
            continue
        seen.add(id(item))
        if isinstance(item, torch.Tensor):
            yield item
        else:
            waiting += gc.get_referents(item)


@pytest.mark.parametrize("samples", [70, 200])
def test_dualgpm_holds_nothing_but_the_smaller_basis(samples):
    dim, memory, axes = 80, cl.DualGPM(80), rotation(0, 80)
    for rank in (5, 60, 68):
        memory.update(randn(rank, samples, rank) @ axes[:rank], 1.0)
        memory.project(torch.ones(3, dim))
        sizes = [tensor.untyped_storage().nbytes() // tensor.element_size() for tensor in reachable_tensors(memory)]
        assert sizes == [dim * min(rank, dim - rank)] * 2  # the basis, and its float32 working copy


@given(st.lists(st.integers(0, 9), min_size=1, max_size=5))
def test_a_summary_is_the_same_in_any_chunks_and_stops_growing(counts):
    inputs, summary = randn(0, sum(counts), 8), InputSummary(8)
    for chunk in inputs.split(counts):
        summary.add(chunk)
    assert_close(summary.gram(), inputs.T @ inputs)
    assert summary.energy == pytest.approx(float(inputs.square().sum()))
    assert sum(tensor.numel() for tensor in reachable_tensors(summary)) == 8 * min(sum(counts), 8)


@pytest.mark.parametrize("samples", [5, 5000])
def test_updates_are_in_float64_and_on_the_smaller_side(monkeypatch, samples):
    decomposed = []
    for linalg, name in ((np.linalg, "svd"), (torch.linalg, "eigh")):

        def spy(matrix, *, function=getattr(linalg, name), **keywords):  # noqa: B008
            decomposed.append((tuple(matrix.shape), torch.as_tensor(matrix).dtype))
            return function(matrix, **keywords)

        monkeypatch.setattr(linalg, name, spy)
    cl.GPM(40).update(randn(0, samples, 40).float())
    assert decomposed == [((40, min(samples, 40)), torch.float64)]


BAD_UPDATES = [
    *((torch.ones(4, 8), epsilon, r"epsilon.*\(0, 1\]") for epsilon in (0, -0.1, 1.01, 97, float("nan"), "0.9", True)),
    (torch.full((4, 8), torch.nan), 0.9, "NaN or infinity"),
    (torch.cat([torch.ones(5000, 8), torch.full((1, 8), torch.inf)]), 0.9, "NaN or infinity"),
    (torch.full((20, 8), 1e200, dtype=torch.float64), 0.9, "overflows"),
    (torch.ones(8, 4), 0.9, r"shape \(samples, 8\)"),
    (torch.ones(8), 0.9, r"shape \(samples, 8\)"),
    (torch.ones(0, 8), 0.9, "at least one sample"),
    (np.ones((4, 8)), 0.9, "torch.as_tensor"),
    (InputSummary(3).add(torch.ones(1, 3)), 0.9, "3 dimensions"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_bad_input_is_refused_and_leaves_the_memory_as_it_was(kind):
    memory, gradient = used(kind), randn(0, 3, 8)
    state, projected = copy.deepcopy(memory.state_dict()), memory.project(gradient)
    attempts = [(partial(memory.update, inputs, epsilon), message) for inputs, epsilon, message in BAD_UPDATES]
    attempts += [(partial(memory.grow, extra), "whole number") for extra in (-1, 1.5, MAX_DIM)]
    attempts += [(partial(memory.project, bad), r"\(outputs, ") for bad in (gradient.T, gradient.long(), [1.0])]
    for attempt, message in attempts:
        with pytest.raises(ValueError, match=message):
            attempt()
        assert identical(memory.state_dict(), state)
        assert torch.equal(memory.project(gradient), projected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_decomposition_leaves_the_memory_as_it_was(monkeypatch, kind):
    def failing(linalg, *arguments, **keywords):
        raise linalg.LinAlgError("did not converge")

    memory, inputs = used(kind), inputs_for(20, 30, 8)
    state = copy.deepcopy(memory.state_dict())
    monkeypatch.setattr(np.linalg, "svd", partial(failing, np.linalg))
    monkeypatch.setattr(torch.linalg, "eigh", partial(failing, torch.linalg))
    with pytest.raises(torch.linalg.LinAlgError):
        memory.update(inputs)
    assert identical(memory.state_dict(), state)


@pytest.mark.parametrize("dim", [0, -1, 2.5, "8", MAX_DIM + 1])
def test_a_bad_dimension_is_refused(dim):
    with pytest.raises(ValueError, match=f"dim.*from 1 to {MAX_DIM}"):
        cl.DualGPM(dim)


@pytest.mark.parametrize("kind", KINDS)
def test_growing_leaves_old_coordinates_protected_and_new_ones_free(kind):
    memory, gradient = used(kind), randn(0, 3, 11)
    before = memory.project(gradient[:, :8])
    memory.grow(3)
    assert_close(memory.project(gradient), torch.cat([before, gradient[:, 8:]], dim=1))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_state_goes_on_as_the_original_does(kind):
    memory, loaded = used(kind), kind(8)
    memory.grow(2)
    loaded.project(torch.ones(1, 8))
    loaded.load_state_dict(memory.state_dict())
    for each in (memory, loaded):
        each.update(inputs_for(20, 30, 10), 0.9)
    assert identical(loaded.state_dict(), memory.state_dict())


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_or_foreign_state_is_refused_and_changes_nothing(kind):
    memory = used(kind)
    state = copy.deepcopy(memory.state_dict())
    damaged = [None, {}, state | {"version": 99}, state | {"kind": "Other"}, state | {"dim": 9}, state | {"dim": 0}]
    damaged += [{key: value for key, value in state.items() if key != lost} for lost in state]
    for key, value in state.items():
        if isinstance(value, torch.Tensor):
            damaged += [state | {key: bad} for bad in (value.flatten(), torch.full((len(value), 1), torch.nan))]
            damaged.append(state | {key: value[1:]})
    for bad in damaged:
        with pytest.raises(cl.FileFormatError):
            memory.load_state_dict(bad)
        assert identical(memory.state_dict(), state)


def test_gpm_with_a_zeta_is_sd_eq_8():
    memory, gradient = used(partial(cl.GPM, zeta=0.25)), randn(0, 3, 8)
    assert_close(memory.project(gradient), gradient - 0.75 * gradient @ projector(memory.basis))


@given(st.integers(2, 10), streams)
def test_trgp_pools_old_columns_and_new_directions_by_energy(dim, stream):
    memory = TRGPMemory(dim)
    for number, (seed, samples, rank, epsilon, _) in enumerate(stream):
        inputs, M = inputs_for(seed + 100 * number, samples, dim, rank), memory.basis.numpy()
        R = inputs.numpy().T
        pool = np.hstack([M, scipy.linalg.svd(R - M @ M.T @ R)[0][:, : dim - M.shape[1]]])
        scores = np.append(((M.T @ R) ** 2).sum(1), scipy.linalg.svdvals(R - M @ M.T @ R)[: dim - M.shape[1]] ** 2)
        order, count = np.argsort(-scores), 0
        while scores[order[:count]].sum() < (epsilon - 1e-11) * (R**2).sum():
            count += 1
        memory.update(inputs, epsilon)
        assert_basis_of(memory.basis[:, memory.task_columns[-1]], pool[:, order[:count]], 1e-6)
        assert_basis_of(memory.basis, pool[:, sorted({*range(M.shape[1]), *order[:count]})], 1e-6)
        assert np.array_equal(memory.basis[:, : M.shape[1]], M)


@pytest.mark.parametrize("cutoff", [1.5, 5, 10])
def test_the_null_space_is_the_eigenvectors_near_the_smallest_eigenvalue(cutoff):
    memory = used(partial(NullSpace, cutoff=cutoff))
    inputs = torch.cat([inputs_for(seed, 30, 8) for seed in (0, 10)])
    values, vectors = scipy.linalg.eigh(inputs.T @ inputs)
    free, gradient = vectors[:, values <= cutoff * values[0]], randn(0, 3, 8)
    assert 0 < memory.rank == 8 - free.shape[1]
    assert_close(memory.project(gradient), gradient @ projector(free))


def test_a_dead_unit_does_not_close_the_rest_of_the_null_space():
    memory = NullSpace(4, cutoff=10)
    memory.update(torch.diag(torch.tensor([1, 1, 1e-3, 0])))
    assert_basis_of(memory.basis, torch.eye(4, dtype=torch.float64)[:, :2])


RULES = [rules.strongest_directions, rules.pooled_directions, partial(rules.directions_above_cutoff, cutoff=10)]


@pytest.mark.parametrize("rule", RULES, ids=["gpm", "trgp", "adam-nscl"])
@given(dim=st.integers(1, 10), stream=streams, angle=st.sampled_from([0, 5, 15, 45]))
def test_sd_splits_its_history_into_i_and_r(rule, dim, stream, angle):
    memory = cl.SpaceDecoupling(dim, cl.Decoupling(angle, 1.0, 1.0, 0.0, 0.0, history="sum"), rule)
    for number, (seed, samples, rank, epsilon, extra) in enumerate(stream):
        memory.grow(extra)
        inputs, gradient = inputs_for(seed + 100 * number, samples, memory.dim, rank), randn(seed, 3, memory.dim)
        own = rule(memory.history, InputSummary(memory.dim).add(inputs), epsilon).basis
        old_history, old_shared = memory.history, memory.shared
        memory.update(inputs, epsilon)

        assert_basis_of(torch.cat([memory.shared, memory.residual], dim=1), memory.history)  # I ⊥ R, and I + R = S̄
        assert_close(projector(memory.shared) @ old_shared, old_shared)  # I only grows,
        assert_close(projector(old_history) @ memory.shared, memory.shared)  # and only within what was known
        if own.numel():
            assert memory.stored >= own.shape[1]
            assert np.degrees(scipy.linalg.subspace_angles(memory.history, own)).max() <= angle + 1e-4
        assert_close(memory.project(gradient), gradient - gradient @ projector(memory.history))


@given(dim=st.integers(1, 10), stream=streams)
def test_sds_history_is_gpms_memory_and_costs_no_more(dim, stream):
    gpm, sd, energy = cl.GPM(dim), cl.SpaceDecoupling(dim), torch.zeros(dim, dim, dtype=torch.float64)
    for number, (seed, samples, rank, epsilon, _) in enumerate(stream):
        inputs, old_history, old_shared = inputs_for(seed + 100 * number, samples, dim, rank), sd.history, sd.shared
        for memory in (gpm, sd):
            memory.update(inputs, epsilon)
        assert_basis_of(sd.history, gpm.basis, 1e-6)
        assert_close(projector(sd.shared) @ old_shared, old_shared, 1e-6)
        assert_close(projector(old_history) @ sd.shared, sd.shared, 1e-6)

        (saved,) = [value for value in sd.state_dict().values() if isinstance(value, torch.Tensor)]
        assert saved.numel() == sd.scalars == gpm.scalars
        within = inputs @ projector(gpm.basis)
        energy += within.T @ within / (float(inputs.square().sum()) or 1.0)
        assert_close(saved @ saved.T, energy, 1e-6)  # and yet it holds all the energies


@given(dim=st.integers(1, 10), stream=streams)
def test_sd_only_cuts_down_what_adam_nscl_protects(dim, stream):
    base, whole = NullSpace(dim), DecoupledNullSpace(dim, cl.Decoupling(approximate=False))
    cut = DecoupledNullSpace(dim)
    for number, (seed, samples, rank, _, extra) in enumerate(stream):
        for memory in (base, whole, cut):
            memory.grow(extra)
            memory.update(inputs_for(seed + 100 * number, samples, memory.dim, rank))
        assert_basis_of(whole.basis, base.basis, 1e-6)
        assert_close(projector(base.basis) @ cut.basis, cut.basis, 1e-6)


def test_on_adam_nscl_too_i_is_what_two_tasks_have_used():
    memory = DecoupledNullSpace(9)
    for axes in ([0, 1], [1, 2]):
        memory.update(AXES.T[axes])
    assert_basis_of(memory.shared, AXES[:, [1]])
    assert_basis_of(memory.residual, AXES[:, [0, 2]])


AXES = rotation(5, 9)


def two_planted_tasks(**settings):
    """Axes 0 and 1 are shared. Summed over the tasks, the energies of axes 0 to 4 are 0.9, 0.1, 0.5, 0.45 and 0.05."""
    memory = cl.SpaceDecoupling(9, cl.Decoupling(**settings))
    for size, energies in ((1, {0: 0.45, 1: 0.05, 2: 0.5}), (100, {0: 0.45, 1: 0.05, 3: 0.45, 4: 0.05})):
        memory.update(torch.stack([size * energy**0.5 * AXES[:, axis] for axis, energy in energies.items()]), 1.0)
    return memory


@pytest.mark.parametrize(
    ("settings", "strict", "loose"),
    [
        ({}, [0, 1], [2, 3]),
        ({"epsilon_shared": 0.8, "epsilon_residual": 0.4}, [0], [2]),
        ({"approximate": False}, [0, 1], [2, 3, 4]),
        ({"control": "by-energy"}, [0, 2], [1, 3, 4]),
        ({"control": "by-count"}, [0, 1], [2, 3, 4]),
    ],
)
def test_sd_approximates_by_energy_and_projects_by_eq_20(settings, strict, loose):
    usual = {"epsilon_shared": 0.99, "epsilon_residual": 0.94, "zeta_shared": 1e-6, "zeta_residual": 5e-5}
    memory, gradient = two_planted_tasks(**usual | settings), randn(0, 3, 9)
    assert_basis_of(memory.shared, AXES[:, :2])
    assert_basis_of(memory.residual, AXES[:, 2:5])
    removed = (1 - 1e-6) * projector(AXES[:, strict]) + (1 - 5e-5) * projector(AXES[:, loose])
    assert_close(memory.project(gradient), gradient - gradient @ removed, 1e-12)


@pytest.mark.parametrize(
    ("settings", "axes"), [({"soften": False}, [0, 2, 3]), ({"control": "same-dimension"}, [0, 2, 3])]
)
def test_sd_without_softening_removes_all_of_what_it_keeps(settings, axes):
    memory = two_planted_tasks(epsilon_shared=0.8, epsilon_residual=0.94, zeta_residual=0.1, **settings)
    gradient = randn(0, 3, 9)
    assert_close(memory.project(gradient), gradient - gradient @ projector(AXES[:, axes]), 1e-12)


def test_in_the_printed_order_the_newest_tasks_own_directions_stay_free():
    memory = cl.SpaceDecoupling(9, cl.Decoupling(control="printed-order", approximate=False))
    memory.update(AXES.T[[0, 1]], 1.0)
    assert memory.rank == 0
    memory.update(AXES.T[[1, 2]], 1.0)
    assert_basis_of(memory.basis, AXES[:, :2])


def test_by_count_keeps_a_share_of_the_columns_whatever_their_energy():
    memory = cl.SpaceDecoupling(9, cl.Decoupling(control="by-count", epsilon_residual=0.6))
    memory.update(AXES.T[:5] * torch.tensor([[100.0], [4], [3], [2], [1]]), 1.0)
    assert_basis_of(memory.basis, AXES[:, :3])


def test_the_same_dimension_control_ignores_which_directions_are_shared():
    settings = {"epsilon_shared": 0.99, "epsilon_residual": 0.4}
    assert_basis_of(two_planted_tasks(**settings).basis, AXES[:, [0, 1, 2]])
    assert_basis_of(two_planted_tasks(**settings, control="same-dimension").basis, AXES[:, [0, 2, 3]])


@pytest.mark.parametrize(("angle", "shared", "stored"), [(0, 0, 2), (9, 0, 2), (11, 1, 1)])
def test_sd_shares_a_direction_only_within_the_angle(angle, shared, stored):
    memory, tilt = cl.SpaceDecoupling(5, cl.Decoupling(angle, history="sum")), np.radians(10)
    memory.update(torch.eye(5)[:1])
    memory.update(torch.tensor([[np.cos(tilt), np.sin(tilt), 0, 0, 0]]))
    assert (memory.shared.shape[1], memory.stored) == (shared, stored)


@pytest.mark.parametrize(("degrees", "shared"), [(10, 1), (20, 2)])
def test_a_near_copy_of_a_shared_direction_does_not_join_i(degrees, shared):
    memory, tilt = cl.SpaceDecoupling(5, cl.Decoupling(angle=15)), np.radians(degrees)
    for inputs in (torch.eye(5)[:2], torch.eye(5)[:1], torch.tensor([[np.cos(tilt), np.sin(tilt), 0, 0, 0]])):
        memory.update(inputs, 1.0)
    assert (memory.shared.shape[1], memory.stored) == (shared, 2)


@given(st.integers(2, 10), streams)
def test_sd_under_trgps_rule_has_trgps_task_spaces_and_shares_the_reused_columns(dim, stream):
    trgp, sd = TRGPMemory(dim), cl.SpaceDecoupling(dim, cl.Decoupling(angle=15), rules.pooled_directions)
    for number, (seed, samples, rank, epsilon, _) in enumerate(stream):
        for memory in (trgp, sd):
            memory.update(inputs_for(seed + 100 * number, samples, dim, rank), epsilon)
    assert sd.task_columns == trgp.task_columns
    for columns in trgp.task_columns:
        assert_basis_of(sd.history[:, columns], trgp.history[:, columns], 1e-6)
    reused = [column for column in range(trgp.rank) if sum(column in own for own in trgp.task_columns) > 1]
    assert_basis_of(sd.shared, trgp.history[:, reused], 1e-6)
