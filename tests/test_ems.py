import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn import cluster, metrics

from abas import InputError
from abas.adaptation.assumptions import Assumptions
from abas.adaptation.guide import Domains, Guide
from abas.ems import clustering, scores, signals
from abas.ems.snapshots import Snapshot, Vote
from abas.oracle.calibrate import fit
from abas.oracle.labels import Graded
from tests.helpers import blobs
from tests.test_losses import REFERENCE


def evidence(images=300, classes=5, width=10):
    x, y = blobs(images, classes, width, spread=1)
    logits = 20 * torch.eye(classes)[y]
    domains = Domains(x, y, x, x)
    made = Guide(domains, Assumptions.of({}))
    beliefs, likeliest = made.beliefs.topk(2)
    known = {"label": y, "classes": likeliest, "beliefs": beliefs}
    known |= {"neighbours": domains.graphs[0].neighbours, "affinity": made.reading.affinity}
    known |= made.reading.cautious.alignment()
    return signals.Evidence(logits.softmax(1), x, logits[:50], x[:50], y[:50], y[None], known)


def test_clustering_matches_scikit_learn():
    x, y = blobs()
    start = torch.where(torch.arange(300) % 4 == 0, (y + 1) % 5, y)
    centres = np.stack([x[start == k].mean(0) for k in range(5)])
    ours = clustering.kmeans(x, start)
    assert ours.tolist() == cluster.KMeans(5, init=centres, tol=0).fit_predict(x).tolist()
    ours[0] = 5  # a cluster of one
    assert clustering.silhouette(x, ours) == pytest.approx(
        metrics.silhouette_score(x, ours), abs=1e-4
    )
    ratio = clustering.calinski_harabasz(clustering.explained_variance(x, ours), 300, 6)
    assert ratio == pytest.approx(metrics.calinski_harabasz_score(x, ours), rel=1e-4)
    assert clustering.v_measure(start, ours) == pytest.approx(
        metrics.v_measure_score(start, ours), abs=1e-5
    )


def test_one_cluster_scores_zero():
    x, y = blobs()
    assert clustering.silhouette(x, 0 * y) == 0
    assert clustering.explained_variance(x, 0 * y) == pytest.approx(0, abs=1e-5)


def test_a_perfect_model_scores_alike_whatever_the_width_classes_and_size():
    ems = scores.load("ems")
    shapes = [(300, 5, 64), (1500, 5, 64), (600, 30, 64), (300, 5, 512)]
    values = [ems(signals.measure(evidence(*shape), ems.weights)) for shape in shapes]
    assert max(values) - min(values) < 0.02


@pytest.mark.parametrize("name", scores.names())
def test_every_named_score_can_be_computed(name):
    score = scores.load(name)
    assert np.isfinite(score(signals.measure(evidence(), score.weights)))


def test_the_published_weights_give_the_published_regressor():
    file = REFERENCE.with_name("ems_published.json")
    if not file.exists():
        pytest.skip("the published regressors are not beside this checkout")
    published, score = (
        json.loads(file.read_text())["fitted_on_office_home"],
        scores.load("published"),
    )
    measured = signals.measure(evidence(), score.weights)
    values = {name.removeprefix("paper_"): value for name, value in measured.items()}
    terms = (
        m["weight"] * (values[name] - m["mean"]) / m["scale"]
        for name, m in published["metrics"].items()
    )
    assert score(measured) == pytest.approx(published["intercept"] + sum(terms), abs=1e-3)


@pytest.mark.parametrize(
    "text", ['{"format": 1, "weights": {"entropy": "x"}}', '{"format": 9}', "[1"]
)
def test_a_bad_score_file_is_named(tmp_path, text):
    (tmp_path / "mine.json").write_text(text)
    with pytest.raises(InputError, match=r"mine\.json"):
        scores.load(str(tmp_path / "mine.json"))


def test_the_vote_favours_the_majority():
    ballots = [
        Snapshot(1, {}, np.array(c)[:, None], np.ones((2, 1))) for c in ([0, 1], [0, 1], [1, 1])
    ]
    vote = Vote(2, 2)
    for ballot in ballots:
        vote.add(ballot)
    assert vote.agreements(ballots) == [1, 1, 0.5]


def test_aligned_agreement_sees_through_a_shift_that_uneven_classes_hide():
    x, y = blobs(1200, 4, 16, spread=2)
    target, truth = x[600:][y[600:] < 2] + 1, y[600:][y[600:] < 2]
    domains = Domains(x[:600], y[:600], target, target)
    known = Guide(domains, Assumptions.of({})).reading.cautious.alignment()
    split = torch.where(torch.arange(len(truth)) % 2 == 0, truth, truth + 2)
    right, wrong = (
        signals.aligned_agreement(replace(evidence(), p=torch.eye(4)[labels], guide=known))
        for labels in (truth, split)
    )
    assert right > 0.95 and wrong < 0.6


def test_calibration_keeps_the_signals_that_explain_accuracy_and_drops_noise():
    rng, names = np.random.default_rng(0), ["consistency", "entropy", "diversity", "silhouette"]

    def run(level):
        for values in rng.random((200, 4)):
            accuracy = level + values @ [0.2, -0.1, 0.005, -0.05] + rng.normal(0, 0.005)
            yield Graded(
                None, Snapshot(1, dict(zip(names, values, strict=True)), None, None), accuracy
            )

    weights = fit([list(run(level)) for level in (0.2, 0.7)], names).weights
    assert list(weights.values()) == pytest.approx([0.2, -0.1, 0, 0], rel=0.1)
