"""The report in a real browser, the card, and the output in the tools that read it."""

import html
import json
import os
import re
import shlex
import shutil
from collections import Counter
from pathlib import Path

import duckdb
import fsspec
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from edusieve.models.classifiers import loading
from edusieve.pipelines import curate, prepare, sieve
from edusieve.transforms.outputs.render import render
from tests.crawls import articles, save_warc
from tests.curating import ROOT, Workspace
from tests.loopback import ChatServer
from tests.models.classifiers.test_fasttext import train
from tests.support import fineweb, save, texts
from tests.transforms.duplicates.corpus import edited
from tests.transforms.duplicates.corpus import page as article

HOSTILE = "</p><img src=x onerror=document.title=1><script>document.title=2</script>{{7*7}}"
LONG_URL = "https://WWW.big.example:8080/" + "deep/" * 60
CLIPPED = (
    "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
)
IN_BILLIONS = r"""all => all.filter(cell => /^[\d,]+$/.test(cell.innerText))
    .forEach(cell => cell.innerText = "25,000,000,000")"""
V1 = ROOT / "tests/stored/v1"


@pytest.fixture(scope="module")
def made(tmp_path_factory, model):
    """Two runs on two folders, of which the second has a relative --exclude."""
    space = Workspace(tmp_path_factory.mktemp("it's $HOME"), model)
    pages = [f"First line\nSecond line {text * 9}" for text in texts(30)] * 2
    save(fineweb(60, date=None, text=pages, url=[LONG_URL] * 60), space.folder / "old/a.parquet")
    assert space.run(input=space.folder / "old") == 0
    pages = [HOSTILE + "W" * 99 + " " + text for text in texts(40, 1)]
    urls = [f'javascript:alert(1)">{HOSTILE}'] * 40
    dumps = [HOSTILE, "CC-MAIN-2024-18"] * 20
    save(fineweb(40, 1, dump=dumps, text=pages, url=urls), space.input / "b.parquet")
    save(fineweb(30, 2, dump="CC-MAIN-2024-18", url=None), space.input / "c.parquet")
    save(fineweb(30, 3), space.input / "skip/d.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(space.folder)
        assert space.run("--exclude=in/skip", input="in", output="out") == 0
    return space


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory, model):
    """A `sieve` filter and a model with labels, under every kind of rule at once."""
    space = Workspace(tmp_path_factory.mktemp("ensemble"), f"edu={model}")
    train(space.folder / "fast.bin")
    sieve = shutil.copytree(V1 / "filter", space.folder / "cells")
    about = json.loads((sieve / "sieve.json").read_text())
    about |= {
        "prompt": f"Cells.\n```\n{HOSTILE}",
        "oracle": {"model": "/home/x/m.gguf", "calls": 9},
    }
    (sieve / "sieve.json").write_text(json.dumps(about))
    save(fineweb(90, language=["en", "de", "fr"] * 30), space.input / "a.parquet")
    models = [f"--model=cells={sieve}", f"--model=fast={space.folder}/fast.bin", "--max-tokens=32"]
    rules = [f"--where=language != 'fr' AND id != '`{HOSTILE}'", "--keep=fast_probs.hq > 0.01"]
    assert (
        space.run(*models, *rules, "--top=33%", "--by=nullif(token_count % 3, 0)", "--per=language")
        == 0
    )
    return space


@pytest.fixture(scope="module")
def copies(tmp_path_factory, model):
    """A near copy with three differences, and an exact copy that is too long to be shown whole."""
    space = Workspace(tmp_path_factory.mktemp("copies"), model)
    first, long = article("a", 600), article("b", 4000)
    space.pages = [first, f"{HOSTILE} {edited(first, [200, 400])}", long, long]
    urls = [f"{LONG_URL}{row}" for row in range(4)]
    save(fineweb(4, text=space.pages, url=urls), space.input / "a.parquet")
    assert space.run("--dedup=near", "--threshold=0") == 0
    return space


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


def opened(browser, space):
    tab = browser.new_page()
    tab.set_default_timeout(300_000)  # Only a busy machine comes near it.
    tab.requests = []
    tab.on("request", lambda request: tab.requests.append(request.url))
    tab.goto((space.output / "report.html").as_uri())
    return tab


@pytest.fixture(scope="module")
def page(browser, made):
    return opened(browser, made)


def report(output):
    return (Path(output) / "report.html").read_text()


def cuts(output, section=0):
    """Each row's predicted pages and its command, by the row's name."""
    part = report(output).split('<section class="cuts">')[section + 1].split("</section>")[0]
    rows = re.findall(r"> ?([^<>]+)</label></td><td>[^<]*</td><td>(\d+)<", part)
    commands = [
        html.unescape(one).replace("\\\n", "") for one in re.findall("(?s)<pre>(.*?)<", part)
    ]
    pairs = zip(rows, commands, strict=True)
    return {html.unescape(name): (int(n), shlex.split(command)) for (name, n), command in pairs}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run a row's command from another folder, and hold it to the row."""

    def run(output, name, section=0):
        predicted, command = cuts(output, section)[name]
        (elsewhere := tmp_path / "elsewhere").mkdir(exist_ok=True)
        monkeypatch.chdir(elsewhere)
        assert curate.main(command[2:]) == 0
        after = json.loads(
            Path(command[command.index("--output") + 1], "manifest.json").read_text()
        )
        assert (after["pages"]["kept"], after["last_run"]["scored"]) == (predicted, 0)
        assert 0 < predicted < after["pages"]["read"]

    return run


def test_the_report_covers_the_whole_output(made, page):
    kept = made.table()
    assert f"Kept {len(kept)} of 130 pages" in page.inner_text("h1")
    assert re.fullmatch(
        rf"{re.escape(str(made.output))}, as of 20.* UTC", page.inner_text("#output")
    )
    assert cuts(made.output)["--threshold 3"][0] == len(kept)
    assert "every score above 2.5" in page.inner_text("figcaption")
    assert page.locator("#dumps tr").count() == 4
    assert page.locator("#edge b").first.inner_text() == f"{min(kept['score'].to_pylist()):.2f}"
    big = kept["url"].to_pylist().count(LONG_URL)
    assert page.locator("#sites tr").all_inner_texts()[1].split()[:2] == ["big.example", str(big)]
    assert f"big.example, gave {big} of the {len(kept)}" in page.inner_text("#one-site")


def test_examples_are_whole_distinct_and_expand(page):
    shown = page.locator("article p").all_inner_texts()
    assert len(set(shown)) == len(shown) > 10
    for one in page.locator("article").all():
        verdict, score = one.locator("header").inner_text().split()[:2]
        assert verdict == ("Kept" if float(score) > 2.5 else "Dropped")
    sources = page.locator("article bdi").all_inner_texts()
    assert LONG_URL in sources and any(source.startswith("<urn:2:") for source in sources)
    one = page.locator("article", has_text="First line").last
    assert one.locator("p").inner_text().startswith("First line\nSecond line")
    folded = one.bounding_box()["height"]
    one.locator("summary").click()
    assert one.bounding_box()["height"] > folded


def test_choosing_a_row_shows_its_command(page):
    assert page.locator("pre:visible").inner_text().endswith("--threshold 2")
    page.get_by_label("--top 50%").check()
    assert "--top 50%" in page.locator("pre:visible").inner_text()


def test_pages_and_rules_stay_text_and_fit_the_screen(browser, page, ensemble):
    assert HOSTILE in page.inner_text("#dumps")
    assert any(HOSTILE in text for text in page.locator("article p").all_inner_texts())
    for tab in (page, opened(browser, ensemble)):
        assert tab.inner_text("body").count(HOSTILE) >= 2
        assert tab.locator("img, script, a").count() == 0
        assert (tab.title(), len(tab.requests)) == ("edusieve report: out", 1)
        for width in (360, 1280):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_both_pages_of_a_pair_can_be_read_with_every_difference_marked(browser, copies):
    near, exact = opened(browser, copies).locator(".pair").all()
    assert near.locator("header b").all_inner_texts() == [f"{LONG_URL}0", f"{LONG_URL}1"]
    survivor, dropped = near.locator("article p").all()
    for side, page, start in ((survivor, copies.pages[0], ""), (dropped, copies.pages[1], HOSTILE)):
        words = page.removeprefix(HOSTILE).split()
        marked = [text.strip() for text in side.locator("mark").all_inner_texts()]
        assert marked == [start, words[200], words[400]]
    assert len(survivor.inner_text()) < len(copies.pages[0]) / 2
    for pair in (near, exact):
        pair.get_by_label("Unfold both pages").check()
    assert near.locator("article p").all_inner_texts() == copies.pages[:2]
    assert exact.locator("article p").all_inner_texts() == [copies.pages[2][:10_000]] * 2
    assert f"the first 10,000 of its {len(copies.pages[2]):,} characters" in exact.inner_text()
    assert exact.locator("mark").count() == 0


def test_no_table_of_any_report_is_clipped_on_a_phone(
    browser, made, ensemble, copies, encoder, tmp_path_factory
):
    crawl, learned = (Workspace(tmp_path_factory.mktemp(name), None) for name in ("crawl", "sieve"))
    save_warc(crawl.input / "a.warc.gz", articles(6))
    assert prepare.main([f"--input={crawl.input}", f"--output={crawl.output}"]) == 0
    save(fineweb(300), learned.input / "a.parquet")
    (prompt := learned.folder / "prompt.txt").write_text("Keep pages about the heart.")
    with ChatServer(lambda page: "PASS" if "heart" in page else "FAIL") as server:
        flags = [f"--input={learned.input}", f"--output={learned.output}", f"--prompt={prompt}"]
        flags += [f"--encoder={encoder}", f"--oracle-url={server.url}", "--budget=60"]
        assert sieve.main(flags) == 0
    counts = dict.fromkeys(["indexed", "too_short", "too_common", "pages"], 1)
    benchmarks = {"contamination": [{"name": "W" * 99, "columns": "question=q", **counts}]}
    section = render("contamination.html", {"manifest": benchmarks, "contaminated": []}).decode()

    seen = set()
    for space in (made, ensemble, copies, crawl, learned):
        tab = opened(browser, space)
        tab.set_viewport_size({"width": 375, "height": 800})
        tab.evaluate("html => document.body.insertAdjacentHTML('beforeend', html)", section)
        tab.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        for _ in ("as it is", "with the figures of a whole crawl"):
            assert tab.locator(".scroll, td, th").evaluate_all(CLIPPED) == []
            assert tab.evaluate("document.documentElement.scrollWidth") <= 375
            tab.locator("td:not(:first-child)").evaluate_all(IN_BILLIONS)
        seen |= set(tab.locator("table").evaluate_all("all => all.map(table => table.id)"))
    templates = (ROOT / "transforms/outputs/templates").glob("*.html.jinja")
    assert seen >= {
        id for one in templates for id in re.findall('<table id="(.*?)"', one.read_text())
    }


def test_commands_hold_after_several_runs_and_a_relative_exclude(made, follow):
    follow(made.output, "--threshold 2")


def test_commands_lift_a_rule_a_top_share_and_its_groups_but_not_where(ensemble, follow):
    follow(ensemble.output, "edu_int_score >= 2")
    follow(ensemble.output, "--top 5%", section=2)


@pytest.mark.parametrize(
    "rule",
    [
        "--keep=probs.hq < 0.5",
        "--keep=NOT probs['hq'] >= 0",
        "--keep=label != 'hq'",
        "--by=-probs.hq",
    ],
)
def test_cuts_run_the_way_that_the_rule_does(space, follow, rule):
    train(model := space.folder / "fast.bin")
    save(fineweb(60), space.input / "a.parquet")
    assert space.run("--keep=true", model=model, output=space.folder / "all") == 0
    assert space.run(rule, *["--top=50%"] * rule.startswith("--by"), model=model) == 0
    follow(space.output, "The lowest 10%")
    every, lowest = (
        sorted(row["hq"] for row in space.table(output)["probs"].to_pylist())
        for output in (space.folder / "all", next(space.folder.glob("out-*-lowest-10")))
    )
    assert lowest == every[:6]


@pytest.mark.parametrize("rule", ["score < 2", "score BETWEEN -9 AND 2"])
def test_a_rule_that_keeps_low_scores_is_offered_other_low_ones(space, follow, rule):
    save(fineweb(60), space.input / "a.parquet")
    assert space.run(f"--keep={rule}") == 0
    follow(space.output, "int_score <= 2")
    assert not any("threshold" in name for name in cuts(space.output))


def test_commands_hold_for_a_prefiltered_trial(space, follow):
    # Past the limit the same texts come again, and their scores are saved.
    save(fineweb(40, 1), space.input / "a.parquet")
    save(fineweb(120, text=texts(60) * 2), space.input / "b.parquet")
    skipping = [f"--prefilter={V1}/prefilter", "--audit-share=0.3", "--limit=100"]
    assert space.run(*skipping, model=V1 / "model") == 0
    assert space.manifest()["pages"]["dropped"]["prefilter"]
    assert re.search("run the same command without <code[^>]*>--limit", report(space.output))
    follow(space.output, "--top 50%")


def test_several_models_are_charted_and_compared(ensemble):
    assert (
        curate.main(
            [
                f"--scores={ensemble.output}",
                f"--output={ensemble.folder}/all",
                "--keep=fast_probs.hq >= 0",
                "--top=100%",
                "--by=1",
            ]
        )
        == 0
    )
    scored = ensemble.table(ensemble.folder / "all")
    edu, cells = scored["edu_score"].to_numpy(), scored["cells_score"].to_numpy()
    text = report(ensemble.output)
    assert re.findall('Histogram of (.*?)"', text) == ["edu_score", "cells_score", "fast_probs.hq"]
    row = re.search("edu_score</bdi>, <bdi>cells_score</bdi></td>(.*)", text)[1]
    correlation, *counts = re.findall("<td>(.*?)<", row)
    assert float(correlation) == pytest.approx(np.corrcoef(edu, cells)[0, 1], abs=0.006)
    sides = [((edu > 2.5) == a) & ((cells > 2.5) == b) for a in (1, 0) for b in (1, 0)]
    assert list(map(int, counts)) == [side.sum() for side in sides]
    assert ensemble.manifest()["score_ranges"]["edu_score"] == [edu.min(), edu.max()]


def test_the_card_says_how_it_was_made_and_names_no_path(ensemble, model):
    card = (ensemble.output / "README.md").read_text()
    for name in ensemble.table().column_names:
        assert f"\n- `{name}` (" in card
    said = ["`a.parquet`", "`CC-MAIN-2024-10`", "the top 33% of", "`fast_probs.hq > 0.01`"]
    said += [f"`` language != 'fr' AND id != '`{HOSTILE}' ``", "first 32 tokens", "the whole page"]
    said += [f"\n\n    Cells.\n    ```\n    {HOSTILE}\n", "Recall: 0.75 (0.12 to 0.99)", "`m.gguf`"]
    said += [f"{one['precision']} on {one['device']}" for one in ensemble.manifest()["scored_on"]]
    assert [words for words in said if words not in card] == []
    assert not re.search(r"[\s`]/\w", card)


def test_a_filters_report_is_fetched_and_is_no_part_of_its_fingerprint(tmp_path, caplog):
    fsspec.filesystem("memory").put(str(V1 / "filter"), "/models/cells", recursive=True)
    remote = loading.pin("memory://models/cells")
    assert remote.sieve["prompt"] == "Keep pages about cells."
    copy = shutil.copytree(V1 / "filter", tmp_path / "copy")
    for text in ("{", "[]", '{"format": 99}'):
        (copy / "sieve.json").write_text(text)
        local = loading.pin(str(copy))
        assert (local.sieve, local.fingerprint) == (None, remote.fingerprint)


def test_a_run_that_keeps_nothing_gives_the_range_and_one_that_fails_counts_its_problems(
    space, capsys
):
    save(fineweb(20), space.input / "a.parquet")
    for number in range(23):
        (space.input / f"bad{number}.parquet").write_text("cut short")
    assert space.run("--min-score=9") == 1
    low, high = space.manifest()["score_ranges"]["score"]
    text, said = report(space.output), f"ran from {low:.3g} to {high:.3g}."
    assert low < high < 9 and said in capsys.readouterr().out and said in text
    assert "It has 23 problems" in text and "And 3 more" in text
    assert "<pre>" not in text  # It would read the broken files too.


def test_a_run_that_only_scores_gives_the_next_step_and_many_labels_are_counted(space):
    save(fineweb(30), space.input / "a.parquet")
    train(topics := space.folder / "topics.bin", labels=5)
    assert space.run("--keep=true", "--score-only", model=topics) == 0
    assert re.search(
        "(?s)No pages are written yet.*without <code[^>]*>--score-only", report(space.output)
    )
    assert space.run("--keep=true", model=topics) == 0
    rows = re.findall(r"<bdi>(\d)</bdi></td><td>(\d+)<", report(space.output))
    assert {label: int(n) for label, n in rows} == Counter(space.table()["label"].to_pylist())


def test_datasets_reads_the_whole_and_each_dump(made, tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    folder = str(shutil.copytree(made.output, tmp_path / "out"))
    whole = datasets.load_dataset(folder, split="train", cache_dir=str(tmp_path))
    assert sorted(whole["id"]) == made.ids()
    one = datasets.load_dataset(folder, "CC-MAIN-2024-18", split="train", cache_dir=str(tmp_path))
    assert set(one["dump"]) == {"CC-MAIN-2024-18"}
    assert str(made.folder) not in (made.output / "README.md").read_text()


def test_duckdb_and_datatrove_read_the_shards(made):
    from datatrove.pipeline.readers import ParquetReader

    rows = duckdb.execute("SELECT id FROM read_parquet(?)", [f"{made.output}/data/*/*.parquet"])
    assert sorted(id for (id,) in rows.fetchall()) == made.ids()
    assert sorted(page.id for page in ParquetReader(str(made.output / "data"))()) == made.ids()
