from dataclasses import replace

import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from abas import InputError
from abas.adaptation import kernel
from abas.adaptation.assumptions import Assumption, Assumptions
from abas.adaptation.graph import Graph
from abas.adaptation.guide import Domains, Guide, Labeller, Reading
from abas.adaptation.linear import unit
from tests.helpers import blobs


def guide(*tensors):
    return Guide(Domains(*tensors), Assumptions.of({}))


@pytest.mark.parametrize("present", [8, 4, 1])
def test_the_guide_bridges_a_shift_without_inventing_absent_classes(present):
    x, y = blobs(1600, 8, 32)
    target, truth = x[800:][y[800:] < present], y[800:][y[800:] < present]
    shift = 0.9 * (x[y == 7].mean(0) - x.mean(0)) * (present > 1)
    made = guide(x[:800], y[:800], target + shift, target)
    assert (made.beliefs.argmax(1) == truth).float().mean() > 0.97


def test_the_guide_keeps_rare_classes_beside_common_ones():
    x, y = blobs(3200, 8, 32)
    rows = torch.cat([(y[800:] == k).nonzero()[: 3 if k % 2 else 200, 0] for k in range(8)]) + 800
    made = guide(x[:800], y[:800], x[rows] + 1, x[rows])
    assert (made.beliefs.argmax(1) == y[rows])[y[rows] % 2 == 1].all()


def test_a_shift_towards_one_class_is_not_taken_for_a_majority():
    """The classes fade, and all move a fifth of the way to class 7. Most features are noise."""
    torch.manual_seed(0)
    x, y = blobs(1600, 8, 32)
    pushed = x.mean(0).lerp(x[y == 7].mean(0), 0.2) + 0.1 * (x[800:] - x.mean(0))
    source = torch.cat([x[:800], 4 * torch.randn(800, 64)], 1)
    target = torch.cat([pushed, 5 * torch.randn(800, 64)], 1)
    domains, constants = Domains(source, y[:800], target, pushed), Assumptions.of({})
    unrivalled = replace(constants, blend=replace(constants.blend, rival=0))
    assert (Guide(domains, unrivalled).beliefs.argmax(1) == 7).float().mean() > 0.8
    assert (Guide(domains, constants).beliefs.argmax(1) == y[800:]).float().mean() > 0.7


def majority(y, others):
    """Rows past the first 800: 700 of class 0, and `others` of each other class."""
    return torch.cat([(y[800:] == k).nonzero()[: others if k else 700, 0] for k in range(8)]) + 800


@pytest.mark.parametrize("others", [0, 3, 25])
def test_a_real_majority_is_not_taken_for_a_shift(others):
    x, y = blobs(6400, 8, 32)
    rows = majority(y, others)
    made = guide(x[:800], y[:800], x[rows] + 1, x[rows])
    assert (made.beliefs.argmax(1) == y[rows]).float().mean() > 0.97


def test_a_majority_with_narrow_margins_is_not_removed_as_a_gap():
    x, y = blobs(6400, 8, 32, spread=8)
    rows = majority(y, 60)
    target = x[rows] + 0.3 * (y[rows] == 0)[:, None] * (x[y == 1].mean(0) - x[y == 0].mean(0))
    domains, constants = Domains(x[:800], y[:800], target, target), Assumptions.of({})
    first, chosen = Reading(domains, constants), Guide(domains, constants).reading
    assert first.cautious.removed > chosen.cautious.removed == 0
    assert (chosen.beliefs.argmax(1) == y[rows]).sum() > (first.beliefs.argmax(1) == y[rows]).sum()


def test_known_shares_settle_whether_a_gap_is_a_shift_or_a_majority():
    x, y = blobs(1600, 8, 32)
    pushed = x[800:] + 4 * (x[y == 7].mean(0) - x.mean(0))
    domains, constants = Domains(x[:800], y[:800], pushed, pushed), Assumptions.of({})
    assert (Guide(domains, constants, "even").beliefs.argmax(1) == y[800:]).float().mean() > 0.97
    assert (Guide(domains, constants, "dominated").beliefs.argmax(1) == 7).float().mean() > 0.8


@pytest.mark.parametrize("targets", [1, 2, 30])
def test_a_target_of_identical_images_gets_finite_beliefs(targets):
    x, y = blobs(40, 2, 8)
    same = x[:1].expand(targets, -1)
    assert guide(x, y, same, same).beliefs.sum(1).tolist() == pytest.approx([1] * targets, abs=1e-3)


def test_the_neighbours_scatter_is_that_of_their_differences():
    x = blobs(60)[0]
    graph = Graph(x)
    weights, gaps = graph.affinity(0.2, 0.1, 0.1), x[:, None] - x[graph.neighbours]
    direct = torch.einsum("nk,nki,nkj->ij", weights, gaps, gaps) / weights.sum() / 2
    torch.testing.assert_close(graph.scatter(x), direct, atol=1e-2, rtol=1e-3)


def test_a_cue_that_only_the_source_has_is_ignored_as_a_nuisance():
    """Feature 0 gives the class in both domains. Feature 1 does in the source alone."""
    torch.manual_seed(0)
    y = torch.arange(400) % 2
    source, target = 0.1 * torch.randn(2, 400, 40)
    source[:, :2] += (2 * y - 1)[:, None] * torch.tensor([0.5, 1])
    target[:, 0] += y - 0.5
    target[:, 1] = 0.6 * torch.randn(400)
    target[:, 2:] += 2 * unit(torch.randn(40, 38))[torch.arange(400) % 40]  # shots of 40 objects
    domains, plain = Domains(source, y, target, target), Assumption()
    without, with_it = (
        (Labeller(domains, assumed).linear.argmax(1) == y).float().mean()
        for assumed in (plain, replace(plain, nuisance=6))
    )
    assert with_it > without + 0.1


def test_the_second_opinion_is_kernel_ridge_regression_without_the_image_itself():
    x, y = blobs(40, 3)
    x, guesses = unit(x), torch.cat([y[:30], (y[30:] + 1) % 3])
    weights = torch.tensor([1] * 30 + [3 * kernel.TARGET_WEIGHT] * 10)

    def without(row):
        rest, wanted = torch.arange(40) != row, torch.eye(3)[guesses] - 1 / 3
        model = KernelRidge(kernel.PENALTY, kernel="rbf", gamma=kernel.NARROWNESS / 2)
        model.fit(x[rest].numpy(), wanted[rest].numpy(), weights[rest].numpy())
        return torch.tensor(model.predict(x[row, None].numpy())[0]).float()

    scores = torch.stack([without(row) for row in range(30, 40)])
    ours = kernel.second_opinion(x[:30], y[:30], x[30:], guesses[30:])
    torch.testing.assert_close(ours, (2 * scores / scores.std()).softmax(1), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"second_opinion": 2}, "second_opinion"),
        ({"even": {"nuisanse": 1}}, "nuisance"),
        ({"uneven": 1}, "uneven"),
    ],
)
def test_a_bad_constant_is_named(change, named):
    with pytest.raises(InputError, match=named):
        Assumptions.of(Assumptions.of({}).to_json() | change)
