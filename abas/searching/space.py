"""Search spaces: YAML in, ConfigSpace out."""

import reprlib
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

from ConfigSpace import (
    AndConjunction,
    Categorical,
    ConfigurationSpace,
    Float,
    InCondition,
    Integer,
)

from abas.config import ADDED_TERMS, EXIT_KEYS, Config
from abas.errors import InputError, unknown
from abas.files import naming, read_yaml
from abas.schema import checked, kind_of

BUILT_IN = Path(str(resources.files("abas.search_spaces")))
SECTIONS = ("parameters", "start", "source_only", "exits", "exit_start")
BRANCH_KEYS = ("depth", "width", "dropout", "norm", "entropy_conditioning", "weight")
type Values = dict[str, Any]


@dataclass(frozen=True)
class Space:
    """Each parameter is {"choices": [...]} or {"range": [low, high], "log": ...}.

    It may add {"when": {other: [...]}}. One choice fixes it. `start` is tried before anything else.
    """

    parameters: dict[str, Values]
    start: list[Values] = field(default_factory=list)
    baseline: Values = field(default_factory=dict)
    """How the source-only model differs from the first guess."""

    @staticmethod
    def of(config: Values) -> "Space":
        """The space that holds one configuration."""
        return Space({name: {"choices": [value]} for name, value in config.items()})

    def fixing(self, method: str) -> "Space":
        """This space with one method. Without a branch, whatever else adapts goes too."""
        dropped = (*ADDED_TERMS, *BRANCH_KEYS) if method == "none" else ()
        fixed: Values = {"method": method, "mu": 0.0} if dropped else {"method": method}
        kept = {name: spec for name, spec in self.parameters.items() if name not in dropped}
        start = [self.first() | self.baseline] if dropped and self.baseline else self.start
        start = [{k: v for k, v in config.items() if k not in dropped} for config in start]
        space = Space(kept | Space.of(fixed).parameters)
        return Space(space.parameters, [space.complete(c | fixed) for c in start], self.baseline)

    def first(self) -> Values:
        """The best guess: the first starting configuration, or else the defaults, within bounds."""
        if self.start:
            return self.start[0]
        values = {name: getattr(Config(), name) for name in self.parameters}
        for name, spec in self.parameters.items():
            if "range" in spec:
                values[name] = sorted([values[name], *spec["range"]])[1]
            elif values[name] not in spec["choices"]:
                values[name] = spec["choices"][0]
        return self.complete(values)

    def source_only(self) -> Values:
        """The first guess without anything that adapts, so that the two compare fairly."""
        return self.fixing("none").first()

    def varying(self) -> ConfigurationSpace:
        """The parameters that vary. Constants stay out: each would delay BOHB's first model."""
        space, live = ConfigurationSpace(), self._live()
        for name, spec in live.items():
            if "range" in spec:
                make: Any = Integer if kind_of(Config.spec(name)) is int else Float
                space.add(make(name, tuple(spec["range"]), log=spec["log"]))
            elif len(spec["choices"]) > 1:
                space.add(Categorical(name, spec["choices"]))
        for name in list(space):
            conditions = [
                InCondition(space[name], space[parent], values)
                for parent, values in live[name].get("when", {}).items()
                if parent in space
            ]
            if conditions:
                space.add(AndConjunction(*conditions) if conditions[1:] else conditions[0])
        return space

    def complete(self, values: Values) -> Values:
        """`values` as plain Python, with the fixed parameters and without the inactive ones."""
        fixed = {
            n: s["choices"][0] for n, s in self.parameters.items() if len(s.get("choices", ())) == 1
        }
        values = {k: v.item() if hasattr(v, "item") else v for k, v in (fixed | values).items()}
        return {
            name: checked(Config.spec(name), value)
            for name, value in sorted(values.items())
            if all(
                values.get(parent) in allowed
                for parent, allowed in self.parameters.get(name, {}).get("when", {}).items()
            )
        }

    def _live(self) -> dict[str, Values]:
        """The parameters whose conditions can hold, with the values under which they do."""
        live = {}
        for name, spec in self.parameters.items():
            when = {
                parent: [value for value in values if value in self.parameters[parent]["choices"]]
                for parent, values in spec.get("when", {}).items()
            }
            if all(when.values()):
                live[name] = spec | {"when": when}
        return live


def names() -> list[str]:
    return sorted(file.stem for file in BUILT_IN.glob("*.yaml"))


def load(name: str, trials_have_exits: bool) -> tuple[Space, Space]:
    """The space of the trials, and that of the early exits' own search."""
    path = BUILT_IN / f"{name}.yaml" if name in names() else Path(name)
    if not path.exists() and not path.suffix:
        raise unknown("space", name, names())
    document = read_yaml(path)
    with naming(path):
        for section in document:
            if section not in SECTIONS:
                raise unknown("section", section, SECTIONS)
        if not document.get("parameters"):
            raise InputError("there is no `parameters` section")
        trials = _space(document["parameters"], document.get("start"))
        with naming("source_only"):
            baseline = _space({}, [document.get("source_only") or {}]).start[0]
        trials = replace(trials, baseline=baseline)
        exits = _space(document.get("exits") or {}, document.get("exit_start"))
        for key in [*exits.parameters, *(key for config in exits.start for key in config)]:
            if key not in EXIT_KEYS:
                raise unknown("key for the exits", key, EXIT_KEYS)
    if not exits.parameters and name != "default":
        exits = load("default", trials_have_exits)[1]
    moved = (
        {} if trials_have_exits else {k: v for k, v in trials.parameters.items() if k in EXIT_KEYS}
    )
    if moved:
        trials = replace(
            trials, parameters={k: v for k, v in trials.parameters.items() if k not in moved}
        )
        exits = Space(exits.parameters | {k: spec | {"when": {}} for k, spec in moved.items()})
    return trials, exits


def _space(section: Any, start: Any) -> Space:
    if not isinstance(section, dict):
        raise InputError("parameters go in `name: value` lines")
    parameters = {name: _parameter(name, value) for name, value in section.items()}
    for name, spec in parameters.items():
        for parent, values in spec["when"].items():
            if "choices" not in parameters.get(parent, {}) or parameters[parent]["when"]:
                raise InputError(
                    f"{name} can depend only on an unconditional list, not on {parent}"
                )
            for value in set(values) - set(parameters[parent]["choices"]):
                raise InputError(f"{name} depends on {parent} being {value}, which it never is")
    if not isinstance(start or [], list) or not all(isinstance(c, dict) for c in start or []):
        raise InputError("starting configurations go in a list of mappings")
    space = Space(parameters)
    for config in start or []:
        Config.of(config)
    return Space(parameters, [space.complete(config) for config in start or []])


def _parameter(name: str, value: Any) -> Values:
    spec = Config.spec(name)
    given = value if isinstance(value, dict) else {"choices": value}
    with naming(name):
        for key in given:
            if key not in ("choices", "range", "log", "when"):
                raise unknown("key", key, ("choices", "range", "log", "when"))
        if ("choices" in given) == ("range" in given):
            raise InputError("give either `choices` or `range`")
        if not isinstance(given.get("when", {}), dict):
            raise InputError("write the condition as `when: {method: [dann, cdan]}`")
        when = {parent: _values(parent, values) for parent, values in given.get("when", {}).items()}
    if "choices" in given:
        return {"choices": _values(name, given["choices"]), "when": when}
    bounds, log = given["range"], given.get("log", False)
    if kind_of(spec) not in (int, float) or not isinstance(bounds, list) or len(bounds) != 2:
        raise InputError(f"{name}: a range is [low, high] for a number, not {reprlib.repr(bounds)}")
    low, high = (checked(spec, bound) for bound in bounds)
    if not isinstance(log, bool):
        raise InputError(f"{name}: `log` is true or false")
    if high - low <= 1e-10 or (log and low < 1e-10):
        raise InputError(f"{name}: the range must rise, and start above 0 if it is logarithmic")
    return {"range": [low, high], "log": log, "when": when}


def _values(name: str, values: Any) -> list[Any]:
    listed = values if isinstance(values, list) else [values]
    if not listed:
        raise InputError(f"{name} has no choices")
    return list(dict.fromkeys(checked(Config.spec(name), value) for value in listed))
