import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import jensenshannon

from abas.adaptation import BRANCHES, alda, mdd
from abas.adaptation.branch import Output, reverse
from abas.adaptation.distill import jensen_shannon, trans_distill
from abas.adaptation.mcc import class_confusion
from abas.config import METHODS, Config
from abas.dropout import Dropout

REFERENCE = Path(__file__).parents[2] / "shared" / "reference" / "losses.json"


@pytest.fixture
def reference():
    if not REFERENCE.exists():
        pytest.skip("the values from the public implementations are not beside this checkout")
    values = json.loads(REFERENCE.read_text())
    inputs = {key: torch.tensor(value) for key, value in values["inputs"].items()}
    inputs["branch"] = torch.cat([inputs["source_branch_logits"], inputs["target_branch_logits"]])
    for key in ("branch", "target_logits"):
        inputs[key].requires_grad_()
    return SimpleNamespace(**inputs), values


def close(actual, expected):
    torch.testing.assert_close(
        actual, torch.as_tensor(expected, dtype=actual.dtype), atol=1e-4, rtol=0
    )


def gradient(loss, x):
    return torch.autograd.grad(loss, x, retain_graph=True, allow_unused=True)[0]


def batch(classes=4, scale=3.0):
    torch.manual_seed(0)
    source, target = (
        Output(
            torch.randn(8, 6).requires_grad_(), (torch.randn(8, classes) * scale).requires_grad_()
        )
        for _ in range(2)
    )
    return source, torch.arange(8) % classes, target


def test_alda_matches_the_reference(reference):
    x, expected = reference[0], reference[1]["alda"]
    adversarial, corrected = alda.terms(x.branch, x.source_logits, x.source_labels, x.target_logits)
    close(adversarial, expected["adversarial"])
    close(corrected, expected["corrected"])
    close(gradient(adversarial, x.branch), expected["adversarial_grad_branch_logits"])
    close(gradient(corrected, x.target_logits), expected["corrected_grad_target_logits"])

    branch = alda.Alda(Config(weight=0.3), 4, 4)
    branch.network = torch.nn.Identity()
    source = Output(x.source_branch_logits, x.source_logits)
    total = branch.loss(
        source, x.source_labels, Output(x.target_branch_logits, x.target_logits), 0.5
    )
    close(
        total,
        0.3 * (expected["adversarial"] + 0.5 * expected["corrected"]) + expected["regulariser"],
    )


def test_mdd_matches_the_reference(reference):
    x, expected = reference[0], reference[1]["mdd"]
    discrepancy = -mdd.disparity(x.branch, x.source_logits, x.target_logits)
    close(discrepancy, expected["discrepancy"])
    gradients = expected["grad_source_branch_logits"] + expected["grad_target_branch_logits"]
    close(gradient(discrepancy, x.branch), gradients)


def test_mcc_matches_the_reference(reference):
    x, expected = reference[0], reference[1]["mcc"]
    loss = class_confusion(x.target_logits)
    close(loss, expected["loss"])
    close(gradient(loss, x.target_logits), expected["grad_target_logits"])


@pytest.mark.parametrize(
    ("conditioned", "key"), [(False, "loss"), (True, "loss_entropy_conditioned")]
)
def test_cdan_matches_the_reference(reference, conditioned, key):
    x, expected = reference
    branch = BRANCHES["cdan"](Config(depth=1, entropy_conditioning=conditioned), 3, 4)
    weights = {"0.weight": x.cdan_discriminator_weight[None], "0.bias": torch.zeros(1)}
    branch.network.load_state_dict(weights)
    source, target = (
        Output(x.source_features, x.source_logits),
        Output(x.target_features, x.target_logits),
    )
    close(branch.loss(source, x.source_labels, target, 1), expected["cdan"][key])


def test_distillation_matches_the_reference(reference):
    x, expected = reference
    close(
        jensen_shannon(x.target_branch_logits, x.target_logits, 2.5),
        expected["jensen_shannon"]["values"],
    )


def test_dann_is_the_cross_entropy_of_the_domain():
    source, labels, target = batch()
    branch = BRANCHES["dann"](Config(weight=0.5), 6, 4).eval()
    on_source, on_target = branch.network(source.features), branch.network(target.features)
    expected = -(F.logsigmoid(on_source).mean() + F.logsigmoid(-on_target).mean()) / 2
    close(branch.loss(source, labels, target, 1), 0.5 * expected)


def test_reversal_keeps_values_and_flips_the_gradient():
    x = torch.tensor([1.0, -2.0], requires_grad=True)
    assert torch.equal(reverse(x, 0.5), x)
    assert gradient(reverse(x, 0.5).sum() + 2 * x.sum(), x).tolist() == [1.5, 1.5]


@pytest.mark.parametrize("method", BRANCHES)
def test_features_get_the_reversed_gradient_and_the_branch_its_own(method):
    source, labels, target = batch()
    branch = BRANCHES[method](Config(), 6, 4).eval()
    reversed_, plain = (branch.loss(source, labels, target, strength) for strength in (1, -1))
    assert gradient(plain, source.features).abs().sum() > 0
    close(gradient(reversed_, source.features), -gradient(plain, source.features))
    close(*(gradient(loss, branch.network[0].weight) for loss in (reversed_, plain)))
    assert gradient(reversed_, source.logits) is None
    # Following the reversed gradient downhill makes the branch's job harder.
    moved = source._replace(features=source.features - gradient(reversed_, source.features))
    if method != "alda":  # whose value also holds the regulariser
        assert branch.loss(moved, labels, target, 1) > reversed_


def test_aldas_regulariser_trains_the_branch_alone():
    source, labels, _ = batch()
    branch = alda.Alda(Config(), 6, 4)
    loss = branch.regulariser(source, labels)
    assert gradient(loss, source.features) is None
    assert gradient(loss, branch.network[0].weight).abs().sum() > 0


def test_alda_with_no_confident_target_has_no_corrected_term():
    source, labels, _ = batch()
    adversarial, corrected = alda.terms(
        torch.randn(16, 4), source.logits, labels, torch.zeros(8, 4)
    )
    assert adversarial.isfinite() and corrected == 0


def test_the_teacher_gets_no_gradient_and_disagreement_weighs_alpha():
    student, _, teacher = (getattr(part, "logits", None) for part in batch())
    again = torch.cat([teacher[:5], -teacher[5:]])
    loss = trans_distill(student[None], teacher, again, temperature=2, alpha=0.25)
    each = jensenshannon(*((x / 2).softmax(1).detach() for x in (student, teacher)), axis=1) ** 2
    close(loss, (each[:5].sum() + 0.25 * each[5:].sum()) / 8)
    assert gradient(loss, teacher) is None
    assert gradient(loss, student).abs().sum() > 0


def test_cdans_random_map_is_part_of_its_state():
    branch = BRANCHES["cdan"](Config(), 256, 31)
    assert {"feature_map", "class_map"} <= branch.state_dict().keys()


@pytest.mark.parametrize("classes", [2, 200])
@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("method", BRANCHES)
def test_logits_of_a_hundred_give_finite_losses_and_gradients(method, reduced, classes):
    source, labels, target = batch(classes)
    logits = (
        torch.full((8, classes), -100.0).index_fill_(1, torch.tensor([0]), 100).requires_grad_()
    )
    branch = BRANCHES[method](Config(depth=1), 6, classes)
    branch.network[0].bias.data = logits[0, : branch.network[0].out_features].detach().clone()
    with torch.autocast("cpu", enabled=reduced):
        loss = branch.loss(
            source._replace(logits=-logits), labels, target._replace(logits=logits), 1
        )
    loss = loss + class_confusion(logits) + trans_distill(-logits[None], logits, logits, 1, 0.5)
    loss.backward()
    gradients = [logits.grad, source.features.grad, *(p.grad for p in branch.parameters())]
    assert all(x.isfinite().all() for x in [loss, *gradients])


def test_every_method_has_a_branch():
    assert {*BRANCHES, "none"} == set(METHODS)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.3)(torch.ones(501, 401))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
