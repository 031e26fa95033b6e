import gzip
import re
import shlex
import signal
import subprocess
import sys
from html import unescape

import pyarrow as pa
import pytest

from edusieve.pipelines import curate, prepare
from edusieve.transforms.stages.cleaning.extraction import FINEWEB
from tests.crawls import GERMAN, SWELLING, articles, html, prose, record, response, save_warc
from tests.curating import ROOT, write


def run(space, *flags):
    return prepare.main([f"--input={space.input}", f"--output={space.output}", *map(str, flags)])


def test_a_crawl_becomes_pages_that_curate_reads(space, capsys):
    mail = "Write to ann@mail.example.org with any of the questions that remain."
    records = [
        record("request", b"GET /"),
        response(html(f"{prose()}\n{mail}"), "https://kept.example/"),
        response(html(GERMAN), "https://german.example/"),
        response(html(prose(1)), "https://www.bad.example/"),
        response(html(f"{mail} &lt;script&gt;"), "https://short.example/"),
        response("Moved", "https://moved.example/", status="301 Moved"),
        response(SWELLING, "https://deep.example/"),
    ]
    save_warc(space.input / "segment/a.warc.gz", records)
    (sites := space.folder / "sites.txt").write_text("bad.example\n")
    flags = [f"--input={space.input}", f"--output={space.output}", f"--block-sites={sites}"]
    said = space.python(f"""
        from edusieve.pipelines import prepare
        assert prepare.main({flags}) == 0
        assert not {{"torch", "transformers"}} & set(sys.modules)
    """)
    assert "Cleaned 6 pages" in said and "Kept 1 of 6" in said and "Scor" not in said

    [row] = space.table().to_pylist()
    assert space.table().schema == FINEWEB and list(space.shards()) == ["CC-MAIN-2024-10/a.parquet"]
    assert row["text"] == f"{prose()}\n{mail.replace('ann@mail.example.org', 'email@example.com')}"
    assert (row["url"], row["file_path"]) == ("https://kept.example/", "segment/a.warc.gz")
    manifest = space.manifest()
    reasons = ["blocked_site", "http_status", "too_complex", "other_language", "top_3_gram"]
    assert manifest["complete"] and manifest["pages"]["dropped"] == dict.fromkeys(reasons, 1)
    assert manifest["tokens_kept"] == row["token_count"] > 100
    assert not {"model", "int_score_histogram", "scored_on"} & set(manifest)

    report = (space.output / "report.html").read_text()
    places = [report.index(f'<section id="{reason}">') for reason in reasons[1:]]
    assert places == sorted(places) and "bad.example" not in report
    assert "Im Herbst" in report and "https://moved.example/" in report
    assert "ann@mail" not in report and "<script>" not in report
    card = (space.output / "README.md").read_text()
    assert "| `other_language` |" in card and str(space.folder) not in card

    edu = space.folder / "edu"
    assert space.run("--threshold=0", input=space.output / "data", output=edu) == 0
    assert space.table(edu).select(FINEWEB.names) == space.table()

    capsys.readouterr()
    assert space.run(output=space.folder / "other") == 2
    assert "edusieve prepare" in capsys.readouterr().err
    assert space.run(input=edu / "data") == 2
    assert "is an output of `prepare`" in capsys.readouterr().err
    assert prepare.main([flags[0], f"--output={edu}"]) == 2
    assert "is an output of `curate`" in capsys.readouterr().err
    assert curate.main([f"--scores={space.output}", f"--output={space.folder / 'other'}"]) == 2
    assert "holds no saved scores" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        ["--workers=2"],
        ["--workers=1", "--direct_running_mode=multi_threading", "--direct_num_workers=2"],
    ],
    ids=["processes", "threads"],
)
def test_a_page_that_swells_the_parser_is_named_by_any_worker(space, capsys, flags):
    for seed, name in enumerate("ab"):
        odd = response(SWELLING, f"https://{name}.example/")
        save_warc(space.input / f"{name}.warc.gz", [odd, *articles(2, seed)])
    assert run(space, *flags) == 0
    assert space.manifest()["pages"] == {"read": 6, "kept": 4, "dropped": {"too_complex": 2}}
    said = capsys.readouterr().err
    assert "https://a.example/" in said and "https://b.example/" in said


def test_pages_that_opt_out_are_dropped_unless_they_are_wanted(space):
    records = [
        response(html(prose(1)), X_Robots_Tag="noindex, noai"),
        response(html(prose(2)), tdm_reservation="1"),
        response(html(prose(3), '<meta name="robots" content="noai">')),
        response(html(prose(4)), TDM_Reservation="0", X_Robots_Tag="noimageai"),
    ]
    save_warc(space.input / "a.warc", records)
    assert run(space) == 0
    assert space.manifest()["pages"] == {"read": 4, "kept": 1, "dropped": {"opted_out": 3}}
    assert run(space, "--keep-opted-out") == 2
    assert run(space, "--keep-opted-out", "--output", space.folder / "all") == 0
    assert len(space.table(space.folder / "all")) == 4


def test_the_report_tells_what_another_threshold_would_keep(space):
    texts = [prose(1), prose(2, 6), prose(3, 6), prose(4, 6) + " Lorem ipsum."]
    texts += [f"{prose(5)}\n{more}" for more in ("$$a^2$$", "```\na\n```\n$b$", "| a | b |")]
    write(pa.table({"text": texts[:2]}), space.input / "a.parquet")
    write(pa.table({"text": texts[2:]}), space.input / "b.parquet")
    assert run(space, "--workers=1", '--thresholds={"few_words": 100, "hashes": "off"}') == 0
    assert space.manifest()["kept_with"] == {"maths": 2, "code": 1, "tables": 1}
    report = unescape((space.output / "report.html").read_text())
    section = report.partition('id="cost-few_words"')[2].partition("</details>")[0]
    assert "alone drops 2 of the 3 pages" in section
    choices = re.findall(r"<td>(\d+)</td><td[^>]*><code[^>]*>(.*?)</code>", section)
    kept, option = next(choice for choice in choices if '"few_words": 75' in choice[1])
    assert '"hashes": "off"' in option
    assert run(space, "--workers=1", *shlex.split(option), "--output", space.folder / "b") == 0
    assert len(space.table(space.folder / "b")) == int(kept) == 6


def test_later_runs_take_only_what_is_new_or_mended(space, capsys):
    first = save_warc(space.input / "a.warc", articles(3))
    whole = save_warc(space.input / "b.warc.gz", articles(4, seed=1)).read_bytes()
    (space.input / "b.warc.gz").write_bytes(whole[:-50])
    assert run(space, "--rules=none") == 1
    assert f"Cannot read {space.input / 'b.warc.gz'}" in capsys.readouterr().err
    assert len(space.table()) == 3
    before = space.versions()

    (space.input / "b.warc.gz").write_bytes(whole)
    (space.input / "copy.warc.gz").write_bytes(gzip.compress(first.read_bytes()))
    assert run(space, "--rules=none") == 0
    manifest = space.manifest()
    assert manifest["pages"] == {"read": 10, "kept": 7, "dropped": {"duplicate_file": 3}}
    assert manifest["last_run"]["cleaned"] == 4
    assert space.versions().items() > before.items()

    assert run(space, "--rules=none") == 0
    assert space.manifest()["last_run"]["cleaned"] == 0
    assert run(space) == 2
    assert "was made with --rules none" in capsys.readouterr().err


def test_a_killed_run_is_finished_by_the_same_command(space):
    for number, name in enumerate("abc"):
        save_warc(space.input / f"{name}.warc.gz", articles(3, seed=number))
    flags = [f"--input={space.input}", f"--output={space.output}", "--workers=1"]
    # The second file's shard is in place, but nothing records it yet.
    script = f"""
import signal
from edusieve.pipelines import prepare
from edusieve.transforms.phases.write_shards import WriteShards
acts = iter([WriteShards._save, lambda *_: signal.raise_signal(signal.SIGKILL)])
WriteShards._save = lambda *given: next(acts)(*given)
prepare.main({flags})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -signal.SIGKILL
    assert len(space.shards()) == 2 and not space.manifest()["complete"]

    assert prepare.main(flags) == 0
    assert len(space.ids()) == len(set(space.ids())) == 9
    assert space.manifest()["complete"] and space.manifest()["last_run"]["cleaned"] == 6


def test_pages_and_crawls_mix_under_a_config(space, capsys):
    save_warc(space.input / "a.warc.gz", articles(1))
    pages = {"body": [GERMAN, prose(lines=4), None], "id": [7, 8, 9], "topic": list("abc")}
    write(pa.table(pages), space.input / "b.jsonl")
    write(pa.table({"body": [prose()], "text": ["mine"]}), space.input / "c.parquet")
    config = space.folder / "config.yaml"
    config.write_text(
        "language: [en,DE]\ntext_column: body\nthresholds:\n  few_words: 40\n  few-sentences: off\n"
    )
    assert run(space, "--config", config) == 1
    said = capsys.readouterr().err
    assert "than English skip: short_words" in said and "c.parquet has a column `text`" in said
    table = space.table()
    assert table.column_names == [*FINEWEB.names, "topic"]
    assert table["text"].to_pylist() == [prose(), GERMAN, prose(lines=4)]
    assert table["id"].to_pylist()[1:] == ["7", "8"]
    assert table["topic"].to_pylist() == [None, "a", "b"]

    other = space.folder / "other.yaml"
    other.write_text(config.read_text().replace("40", "41"))
    assert run(space, "--config", other) == 2
    assert "the threshold `few_words: 40`" in capsys.readouterr().err


def test_pages_with_no_url_cannot_slip_past_a_block_list(space, capsys):
    write(pa.table({"text": [prose()]}), space.input / "a.parquet")
    (sites := space.folder / "sites.txt").write_text("bad.example\n")
    assert run(space, "--block-sites", sites) == 2
    assert "has no `url` column" in capsys.readouterr().err and not space.output.exists()
    write(pa.table({"text": [prose(1)], "url": ["bad.example"]}), space.input / "0.parquet")
    assert run(space, "--block-sites", sites) == 1
    assert "has no `url` column" in capsys.readouterr().err and not space.shards()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--thresholds=few_words=3", "must map rules to numbers"),
        ('--thresholds={"few_words": true}', "must map rules to numbers"),
        ("--block-sites=missing.txt", "missing.txt"),
        ("--language=en,eng", "eng is not a code"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(space, capsys, flag, message):
    save_warc(space.input / "a.warc", articles(1))
    assert run(space, flag) == 2
    assert message in capsys.readouterr().err and not space.output.exists()
