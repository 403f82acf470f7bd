"""The algebra, against SciPy and against spaces with planted angles."""

import numpy as np
import pytest
import scipy.linalg
import torch
from core_tools import assert_basis_of, assert_close, identical, projector, randn, rotation
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import ThreadpoolController

from cltoolkit import subspace

seeds = st.integers(0, 2**32)


@st.composite
def two_spaces(draw):
    """Two spaces in general position, each of any size from empty to full."""
    dim, seed = draw(st.integers(1, 12)), draw(seeds)
    return tuple(rotation(seed + n, dim)[:, : draw(st.integers(0, dim))] for n in range(2))


def planted(angles, seed=0, spare=2):
    """P and Q with these principal angles in degrees, in scrambled bases, and P's principal directions."""
    count = len(angles)
    axes, radians = rotation(seed, 2 * count + spare), torch.tensor(angles, dtype=torch.float64).deg2rad()
    tilted = axes[:, :count] * radians.cos() + axes[:, count : 2 * count] * radians.sin()
    return axes[:, :count] @ rotation(seed + 1, count), tilted @ rotation(seed + 2, count), axes[:, :count]


@given(two_spaces())
def test_complement_is_scipys_null_space(spaces):
    M = spaces[0]
    assert_basis_of(subspace.complement(M), scipy.linalg.null_space(projector(M), rcond=1e-9))


@given(two_spaces(), st.data())
def test_remove_is_the_range_of_theorem_4s_matrix(spaces, data):
    M = spaces[0]
    N = M @ rotation(1, M.shape[1])[:, : data.draw(st.integers(0, M.shape[1]))]
    directions, values, _ = scipy.linalg.svd(projector(M - N @ N.T @ M))
    assert_basis_of(subspace.remove(M, N), directions[:, values > 0.5])


def test_remove_refuses_a_space_that_is_not_inside():
    M, N, _ = planted([30])
    with pytest.raises(ValueError, match=r"Theorem 4.*30°"):
        subspace.remove(M, N)


@given(two_spaces())
def test_principal_angles_are_scipys(spaces):
    P, Q = spaces
    expected = np.degrees(scipy.linalg.subspace_angles(P, Q))[::-1].copy() if P.numel() and Q.numel() else np.zeros(0)
    assert_close(subspace.principal_angles(P, Q), expected, 1e-4)  # SciPy itself resolves some zeros only this well


def test_tiny_and_nearly_right_angles_are_accurate():
    angles = [1e-9, 1e-6, 1e-3, 45, 90 - 1e-7]
    P, Q, _ = planted(angles)
    assert_close(subspace.principal_angles(P, Q), np.array(angles), 1e-12)


@given(two_spaces())
def test_exact_intersection_and_sum_are_sd_algorithms_1_and_2(spaces):
    P, Q = spaces
    identity = torch.eye(len(P))
    outside_either = 2 * identity - projector(P) - projector(Q)
    values, directions = scipy.linalg.eigh(outside_either)
    assert_basis_of(subspace.intersect(P, Q), directions[:, values < 1e-12], 1e-6)
    assert_basis_of(subspace.add(P, Q), scipy.linalg.orth(projector(P) + projector(Q), rcond=1e-12), 1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-8), (torch.float32, 1e-4)])
@given(shared=st.integers(0, 4), angles=st.lists(st.floats(5, 90), min_size=1, max_size=4), seed=seeds)
def test_a_planted_intersection_is_recovered(dtype, tolerance, shared, angles, seed):
    P, Q, directions = (basis.to(dtype) for basis in planted([0] * shared + angles, seed))
    assert_basis_of(subspace.intersect(P, Q), directions[:, :shared], tolerance)


@given(st.lists(st.integers(0, 90), min_size=1, max_size=6), st.integers(0, 88), seeds)
def test_intersect_takes_the_directions_of_p_within_the_angle(angles, limit, seed):
    P, Q, directions = planted(angles, seed)
    assert_basis_of(subspace.intersect(P, Q, limit + 0.5), directions[:, torch.tensor(angles) <= limit])


@given(two_spaces(), st.floats(0, 89))
def test_sum_and_intersection_share_out_the_dimensions(spaces, angle):
    P, Q = spaces
    total = subspace.add(P, Q, angle)
    assert total.shape[1] + subspace.intersect(P, Q, angle).shape[1] == P.shape[1] + Q.shape[1]
    assert torch.equal(total[:, : P.shape[1]], P)
    assert_basis_of(total, total)
    if Q.numel():
        assert np.degrees(scipy.linalg.subspace_angles(total, Q)).max() <= angle + 1e-4


@given(st.lists(st.integers(0, 1000), max_size=10), st.integers(0, 1000), st.integers(1, 100))
def test_energy_cut_is_the_smallest_u_of_api_eq_6(energies, protected, percent):
    energies = sorted(energies, reverse=True)
    total = protected + sum(energies)
    # In whole numbers, so that a cut which lands exactly on ε is judged exactly.
    expected = next(u for u in range(len(energies) + 1) if 100 * (protected + sum(energies[:u])) >= percent * total)
    assert subspace.energy_cut(torch.tensor(energies), percent / 100, total) == expected


@pytest.mark.parametrize("energies", [[1.0, 2.0], [1.0, -1.0], [float("nan")], [[1.0]]])
def test_energy_cut_refuses_what_is_not_a_spectrum(energies):
    with pytest.raises(ValueError, match="falling order"):
        subspace.energy_cut(torch.tensor(energies), 0.9)


@pytest.mark.parametrize("function", [subspace.add, subspace.intersect, subspace.remove, subspace.principal_angles])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (torch.ones(4, 2), "orthonormal"),
        (torch.eye(5)[:, :2], "same number of rows"),
        (torch.full((4, 1), torch.nan), "finite"),
        (torch.ones(4), r"shape \(dim, k\)"),
        (torch.eye(4).long(), "float32 or float64"),
        (np.eye(4), "ndarray"),
    ],
)
def test_what_is_not_a_basis_is_refused(function, other, message):
    with pytest.raises(ValueError, match=message):
        function(torch.eye(4), other)


@pytest.mark.parametrize("angle", [-1, 90, float("nan"), "15"])
def test_a_bad_angle_is_refused(angle):
    with pytest.raises(ValueError, match="angle"):
        subspace.add(torch.eye(2), torch.eye(2), angle)


def test_results_keep_the_dtype_and_own_their_storage():
    result = subspace.complement(rotation(0, 30)[:, :28].float())
    assert result.dtype == torch.float32
    assert result.untyped_storage().nbytes() == 30 * 2 * 4


@pytest.mark.parametrize("shape", [(48, 27), (75, 50), (196, 36), (40, 90)])
def test_decompositions_repeat_to_the_last_bit_wherever_their_scratch_memory_lies(shape):
    matrix, sizes, clutter = randn(0, *shape), np.random.default_rng(0), []
    gram = matrix @ matrix.T

    def factors():
        return [*subspace.svd(matrix), *subspace.eigen(gram), subspace.orthonormalise(matrix)]

    first = factors()
    for _ in range(60):
        clutter = [*clutter[-40:], *(bytearray(size) for size in sizes.integers(600, 40_000, 3))]
        assert identical(factors(), first)


def test_svd_takes_one_of_numpys_threads_and_puts_their_count_back(monkeypatch):
    blas, working, seen = ThreadpoolController().select(user_api="blas"), np.linalg.svd, []

    def watched(*arguments, **keywords):
        seen.extend(library["num_threads"] for library in blas.info())
        return working(*arguments, **keywords)

    monkeypatch.setattr(np.linalg, "svd", watched)
    subspace._thread_pools.cache_clear()  # other tests have loaded more libraries since
    with blas.limit(limits=2):
        before = blas.info()
        subspace.svd(randn(0, 5, 3))
        assert seen == [1] * len(before) and blas.info() == before


def test_svd_keeps_the_dtype_the_device_and_the_gradient(device):
    matrix = randn(0, 6, 4).float()
    for each in (matrix, matrix.to(device)):
        assert {(factor.dtype, factor.device) for factor in subspace.svd(each)} == {(each.dtype, each.device)}
    matrix = matrix.double().requires_grad_()
    subspace.svd(matrix)[1].square().sum().backward()  # the squared Frobenius norm
    assert_close(matrix.grad, 2 * matrix.detach())


def fail_once(monkeypatch, linalg, name):
    working, calls = getattr(linalg, name), []

    def failing(*arguments, **keywords):
        calls.append(name)
        if len(calls) == 1:
            raise linalg.LinAlgError("did not converge")
        return working(*arguments, **keywords)

    monkeypatch.setattr(linalg, name, failing)
    return calls


@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (5, 5)])
def test_svd_has_a_second_algorithm(monkeypatch, shape):
    matrix = randn(0, shape[0], 2) @ randn(1, 2, shape[1])
    calls = fail_once(monkeypatch, np.linalg, "svd")
    left, values, right = subspace.svd(matrix)
    assert len(calls) == 2
    assert_close(values, scipy.linalg.svdvals(matrix))
    assert_close(left * values @ right, matrix)
    assert_basis_of(left, left)
    assert_basis_of(right.T, right.T)


def test_eigen_has_a_second_algorithm(monkeypatch):
    gram = projector(randn(0, 6, 3))
    calls = fail_once(monkeypatch, torch.linalg, "eigh")
    values, vectors = subspace.eigen(gram)
    assert calls
    assert_close(values, scipy.linalg.eigvalsh(gram)[::-1].copy())
    assert_close(vectors * values @ vectors.T, gram)
