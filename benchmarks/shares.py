"""Short searches where the guide confuses shift and class shares, without and with --shares."""

from functools import partial

from benchmarks.searches import compare, measure
from benchmarks.tasks import arguments, cases, on_all_cores

TRIALS = 12
GROUPS = {
    ("weak backbone, whole target", "even"): cases("pacs", ["whole"], backbone="resnet50_96"),
    ("the same, mean pooling", "even"): cases("pacs", ["whole"], backbone="resnet50_96_mean"),
    ("default backbone, one class 80%", "dominated"): cases("pacs", ["dominated"]),
}


def main() -> None:
    bench, _ = arguments(__doc__)
    results = {}
    for (name, known), group in GROUPS.items():
        for shares in ("auto", known):
            search = partial(measure, bench, group=f"shares-{shares}", shares=shares, trials=TRIALS)
            results[f"{name}, {shares}"] = list(on_all_cores(search, group))
    compare(results)


if __name__ == "__main__":
    main()
