import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abas import InputError
from abas.config import METHODS, Config
from abas.searching import space
from abas.searching.sampler import Sampler
from abas.settings import seconds
from abas.workflow.request import Request


def loaded(folder, text, trials_have_exits=False):
    (folder / "space.yaml").write_bytes(text.encode())
    return space.load(str(folder / "space.yaml"), trials_have_exits)


def samples(from_space, count=30):
    sampler = Sampler(from_space, seed=0)
    return [sampler.propose(number)[0] for number in range(count)]


@pytest.mark.parametrize("name", space.names())
@pytest.mark.parametrize("method", [None, *METHODS])
def test_built_in_spaces_give_valid_plain_configurations(name, method):
    trials, exits = space.load(name, trials_have_exits=name != "default")
    configs = samples(trials.fixing(method) if method else trials, 8)
    for config in configs + samples(exits, 3):
        assert Config.of(json.loads(json.dumps(config))) == Config.of(config)
    assert method is None or {config["method"] for config in configs} == {method}
    assert method != "none" or all(Config.of(config).source_only for config in configs)
    assert Config.of(trials.source_only()).source_only


def test_a_space_reads_as_people_type_it(tmp_path):
    text = "\ufeffparameters:\r\n  lr: {range: [1e-3, 1E-1], log: true}\r\n"
    text += "  norm: NONE\r\n  width: ['64']\r\n"
    configs = samples(loaded(tmp_path, text)[0])
    assert all(0.001 <= c["lr"] <= 0.1 and (c["norm"], c["width"]) == ("none", 64) for c in configs)


def test_conditions_switch_parameters_off(tmp_path):
    text = "parameters:\n  method: [dann, cdan]\n"
    text += "  entropy_conditioning: {choices: [true, false], when: {method: cdan}}"
    configs = samples(loaded(tmp_path, text)[0])
    assert {(c["method"], c.get("entropy_conditioning")) for c in configs} == {
        ("dann", None),
        ("cdan", True),
        ("cdan", False),
    }


def test_source_only_takes_its_own_values_over_the_first_guess(tmp_path):
    text = "parameters: {lr: [0.1, 0.2], mcc: 1, bottleneck: 32}\nstart: [{lr: 0.2}]\n"
    for more, lr in (("", 0.2), ("source_only: {lr: 1e-2}", 0.01)):
        trials = loaded(tmp_path, text + more)[0]
        for values in (trials.source_only(), trials.fixing("dann").source_only()):
            config = Config.of(values)
            assert config.source_only and (config.lr, config.bottleneck) == (lr, 32)


def test_distillation_is_searched_where_it_has_an_effect(tmp_path):
    text = "parameters:\n  lr: [0.1, 0.2]\n  mu: [2, 3]"
    trials, exits = loaded(tmp_path, text)
    assert "mu" not in trials.parameters and {c["mu"] for c in samples(exits)} == {2, 3}
    assert "mu" in loaded(tmp_path, text, trials_have_exits=True)[0].parameters


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("paramters: {lr: 1}", "did you mean 'parameters'"),
        ("parameters: {widht: 1}", "did you mean 'width'"),
        ("parameters: {width: {range: [1.5, 8]}}", "whole number"),
        ("parameters: {width: {range: [64, 1000000]}}", "8192"),
        ("parameters: {lr: 1}\nsource_only: {widht: 1}", "source_only: unknown key 'widht'"),
        ("parameters: {depth: 1000}", "1 to 16"),
        ("parameters: {lr: {range: [0, 1], log: true}}", "above 0"),
        ("parameters: {lr: {rnage: [0, 1]}}", "did you mean 'range'"),
        ("parameters: {norm: off}", "unknown norm 'off'"),
        ("parameters: {lr: {choices: [1], when: {method: dann}}}", "depend"),
        ("parameters:\n  lr: 1\n  lr: 2", "line 3.*duplicate"),
        ("parameters: {lr: 1}\nexits: {width: 3}", "exit_width"),
        ("parameters: " + "[" * 5000, "nested"),
        ("parameters: !!python/name:os.getcwd", "constructor"),
        ("#" * 300_000, "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_space_names_its_file_and_fault(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"space\.yaml.*{message}"):
        loaded(tmp_path, text)


names = st.sampled_from(
    ["method", "width", "lr", "mu", "every_exit", "choices", "range", "log", "when"]
)
leaves = st.sampled_from([None, True, 0, 1, 64, -1, 0.5, 1e-3, "dann", "cdan", "x"])
trees = st.recursive(
    leaves, lambda x: st.lists(x, max_size=3) | st.dictionaries(names, x, max_size=3), max_leaves=8
)


@given(st.dictionaries(names, trees, max_size=2), st.none() | trees)
def test_any_document_is_sampled_or_refused_with_a_message(parameters, start):
    with tempfile.TemporaryDirectory() as folder:
        try:
            spaces = loaded(Path(folder), json.dumps({"parameters": parameters, "start": start}))
        except InputError as error:
            assert "space.yaml" in str(error)
        else:
            assert all(Config.of(config) for each in spaces for config in samples(each, 3))


@given(st.integers(1, 4000), st.integers(1, 4000), st.booleans())
def test_samples_stay_within_any_range(low, span, log):
    document = {"parameters": {"width": {"range": [low, low + span], "log": log}}}
    with tempfile.TemporaryDirectory() as folder:
        trials, _ = loaded(Path(folder), json.dumps(document))
    assert all(low <= config["width"] <= low + span for config in samples(trials, 5))


def test_flags_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "c.yaml").write_text(
        "preset: paper\nbatch: 8\nseed: 3\ntime_limit: 90\nconfig: {lr: 1e-3}"
    )
    request = Request.of(tmp_path / "c.yaml", {"seed": 4, "trials": None, "steps": 50})
    settings = request.settings.completed(224, 100)
    assert (settings.backbone, settings.batch, settings.seed, settings.trials) == (
        "resnet50.tv_in1k",
        8,
        4,
        60,
    )
    assert (settings.min_steps, seconds(settings.time_limit), request.config) == (
        16,
        90,
        {"lr": 0.001},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails: 3", "did you mean 'trials'"),
        ("exits: many", "whole number"),
        ("time_limit: soon", "10m"),
        ("config: {dorpout: 1}", "'dropout'"),
        ("lr: 0.1", "under `config:`"),
        ("format: 3", "format 3"),
    ],
)
def test_a_bad_settings_file_names_its_fault(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.yaml.*{message}"):
        Request.of(tmp_path / "c.yaml", {})


def test_durations():
    assert [seconds(text) for text in ("45", "90s", "10m", "1h 30min", "0.5H")] == [
        45,
        90,
        600,
        5400,
        1800,
    ]
