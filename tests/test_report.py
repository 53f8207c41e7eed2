import shutil

import pytest
from playwright.sync_api import sync_playwright

import abas
from abas.progress import Progress
from tests.helpers import search

HOSTILE = "<script>alert(1)<!-- $\\x$ =1+1"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


def test_the_report_works_offline_in_a_narrow_browser_and_keeps_names_as_text(toy, tmp_path):
    chromium = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or pytest.skip("needs Chromium")
    )
    source, target = (
        shutil.copytree(domain, tmp_path / domain.name) for domain in (toy.source, toy.target)
    )
    (source / "bar").rename(source / HOSTILE)
    (target / f'"><img src=x>{HOSTILE}.jpg').touch()
    run = search(toy, tmp_path / "run", source, target, trials=8)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=[*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, problems, requests = browser.new_page(viewport={"width": 360, "height": 700}), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url := abas.report(run.path).as_uri())

        assert f"Winner: trial {run.winner.job.id}" in page.inner_text(".verdict")
        assert HOSTILE in page.inner_text("body") and page.locator("script").count() == 1
        assert page.locator("h2").count() == 10
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for descending in (False, True):
            page.click("#leaderboard th:first-child")
            ids = list(map(int, page.locator("#leaderboard td:first-child").all_inner_texts()))
            assert ids == sorted(ids, reverse=descending) and len(set(ids)) == 9
    assert not problems and [r for r in requests if not r.startswith("data:")] == [url]


def test_a_report_and_the_status_can_be_had_in_the_middle_of_a_run(toy, tmp_path):
    seen = []

    class Looking(Progress):
        def update(self, stage, *_):
            if stage == "Searching branches" and not seen:
                seen.extend([abas.status(tmp_path).to_json(), abas.report(tmp_path).read_text()])

    search(toy, tmp_path, progress=Looking(), exits=1)
    assert (seen[0]["state"], len(seen[0]["trials"])) == ("running", 1)
    assert "running after" in seen[1]
