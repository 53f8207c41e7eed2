"""What only a GPU can show. Where there is one, the other tests train and predict on it too."""

import pytest
import torch

from abas.config import METHODS
from abas.models.catalogue import weights_of
from abas.records import Job
from abas.training import trial
from tests.helpers import task_of
from tests.test_training import EVERYTHING

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("finetune", "method", "vit"),
    [
        *(("none", method, False) for method in METHODS),
        *((finetune, "alda", vit) for finetune in ("last", "all") for vit in (False, True)),
    ],
)
def test_replayed_steps_equal_launched_ones(toy, finetune, method, vit):
    task, _ = task_of(toy, **toy.vit if vit else {}, finetune=finetune, exit_trials=0)
    job = Job(1, 30, EVERYTHING | {"method": method, "feature_dropout": 0.2}, "start")
    replayed, launched = trial.loop_for(task, job), trial.loop_for(task, job)
    call = launched._replay.call
    launched._replay.call = lambda *arguments, setting: call(*arguments, setting=object())
    for loop in (replayed, launched):
        loop.train_to(30)
    assert replayed._replay._graph and not launched._replay._graph
    torch.testing.assert_close(
        weights_of(replayed.learner), weights_of(launched.learner), atol=0, rtol=0
    )


def test_a_finished_trial_gives_its_memory_back(toy):
    task, _ = task_of(toy, finetune="all")
    held = []
    for number in range(6):
        trial.loop_for(task, Job(number, 15, EVERYTHING, "start")).train_to(15)
        torch.cuda.empty_cache()
        held.append(torch.cuda.memory_reserved())
    assert held[-1] <= held[1]
