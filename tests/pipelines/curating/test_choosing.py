"""Several classifiers, `--where`, `--keep` and top shares."""

import math

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import transformers

from edusieve import Classifier
from edusieve.pipelines import curate
from tests.curating import Workspace, ids_of
from tests.support import bert_config, fineweb, save, tokenizer

A = fineweb(70, language=["en", "de", "en", None, "en"] * 14)
B = fineweb(50, seed=1, dump="other")
BOTH = pa.concat_tables([A, B])


@pytest.fixture(scope="module")
def toxicity(tmp_path_factory):
    transformers.set_seed(0)
    config = bert_config(num_labels=2, id2label={0: "fine", 1: "toxic"})
    folder = tmp_path_factory.mktemp("toxicity")
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def scored(tmp_path_factory, model):
    """An output that keeps every page, with `edu_score`."""
    space = Workspace(tmp_path_factory.mktemp("scored"), f"edu={model}")
    save(A, space.input / "a.parquet")
    save(B, space.input / "b.parquet")
    assert space.run("--keep=true", "--chunk-size=30", "--precision=fp32") == 0
    return space


@pytest.fixture
def recut(scored, tmp_path):
    def recut(*flags, status=0):
        assert curate.main([f"--scores={scored.output}", f"--output={tmp_path}", *flags]) == status
        return scored.table(tmp_path) if status == 0 else None

    return recut


def best(table, count, by="edu_score"):
    return table.sort_by([(by, "descending")]).slice(0, count)


def test_a_model_is_added_without_running_the_first_again(
    scored, recut, toxicity, tmp_path, capsys
):
    texts = BOTH["text"].to_pylist()
    toxic = [row["toxic"] for row in Classifier(toxicity, precision="fp32")(texts)["probs"]]
    middle = sum(sorted(toxic)[59:61]) / 2
    capsys.readouterr()
    rule = f"edu_int_score >= 2 AND tox_probs.toxic < {middle}"
    table = recut(f"--model={scored.model}", f"--model=tox={toxicity}", f"--keep={rule}")
    grades = scored.table()["edu_int_score"].to_pylist()
    expected = BOTH.filter([g >= 2 and t < middle for g, t in zip(grades, toxic, strict=True)])
    assert ids_of(table) == ids_of(expected) != []
    assert table.column_names[-4:] == ["edu_score", "edu_int_score", "tox_label", "tox_probs"]
    assert scored.manifest(tmp_path)["pages"]["dropped"] == {"failed_keep": 120 - len(table)}
    assert f"Scoring with {scored.model[4:]}" not in capsys.readouterr().err


def test_pages_that_fail_where_are_never_scored(space):
    save(A, space.input / "a.parquet")
    save(B.drop_columns("language"), space.input / "0-without.parquet")
    assert space.run("--where=language = 'en' AND token_count > 9", "--keep=true") == 0
    expected = A.filter((pc.field("language") == "en") & (pc.field("token_count") > 9))
    assert (space.ids(), space.work()) == (ids_of(expected), (len(expected), 0))
    assert space.manifest()["pages"]["dropped"] == {"failed_where": 120 - len(expected)}


def test_a_top_share_is_exact_and_its_cut_is_recorded(scored, recut, tmp_path):
    expected = best(scored.table(), 12)
    assert ids_of(recut("--top=10%")) == ids_of(expected)
    manifest = scored.manifest(tmp_path)
    lowest = min(expected["edu_score"].to_pylist())
    assert manifest["top"] == {"": {"of": 120, "taken": 12, "lowest": lowest}}
    assert (manifest["pages"]["dropped"], scored.work(tmp_path)) == ({"below_top": 108}, (0, 120))


def test_a_share_is_taken_within_each_group_and_ties_do_not_change_its_size(recut):
    table = recut("--top=25%", "--per=language", "--by=edu_int_score")
    counts = {one["values"]: one["counts"] for one in table["language"].value_counts().to_pylist()}
    assert counts == {"en": math.ceil(92 / 4), "de": 4, None: 4}


def test_a_token_budget_takes_the_best_pages_that_fit(scored, recut):
    ranked = best(scored.table(), 120)
    fitting = pc.less_equal(pc.cumulative_sum(ranked["token_count"]), 1000)
    assert ids_of(recut("--top-tokens=1K")) == ids_of(ranked.filter(fitting))


def test_the_cut_follows_the_files_and_deletes_nothing_of_a_file_that_is_gone(
    scored, space, capsys
):
    def expected(*tables):
        pages = scored.table().filter(pc.field("id").isin(ids_of(*tables)))
        return ids_of(best(pages, len(pages) // 10))

    save(A, space.input / "a.parquet")
    flags = ["--top=10%", "--precision=fp32"]
    assert (space.run(*flags), space.ids()) == (0, expected(A))
    (space.input / "a.parquet").rename(space.folder / "a.parquet")
    save(B, space.input / "b.parquet")
    assert space.run(*flags) == 1
    assert "cut has moved" in capsys.readouterr().err
    assert set(expected(A)) <= set(space.ids())
    (space.folder / "a.parquet").rename(space.input / "a.parquet")
    assert (space.run(*flags), space.ids(), space.work()[0]) == (0, expected(A, B), 0)
    assert (space.run(*flags, "--forget=a.parquet"), space.ids()) == (0, expected(B))


def test_an_output_is_not_complete_while_its_cut_has_not_followed_a_forgotten_file(space):
    save(A, space.input / "a.parquet")
    save(B, space.input / "b.parquet")
    assert space.run("--top=25%") == 0
    assert space.run("--top=25%", "--score-only", "--forget=b.parquet") == 0
    assert not space.manifest()["complete"]


def test_a_config_gives_each_model_its_settings(space, toxicity):
    save(A, space.input / "a.parquet")
    (config := space.folder / "run.yaml").write_text(
        f"models:\n  edu:\n    model: {space.model}\n    max_tokens: 16\n    windows: ends\n"
        f"  tox: {toxicity}\nkeep: true\nprecision: fp32\n"
    )
    places = [f"--input={space.input}", f"--output={space.output}"]
    assert curate.main([*places, f"--config={config}"]) == 0
    alone = Classifier(space.model, max_tokens=16, windows="ends", precision="fp32")
    expected = alone(A["text"].to_pylist())["score"]
    assert space.table()["edu_score"].to_pylist() == pytest.approx(expected, abs=1e-4)
    assert (
        curate.main(
            [
                f"--scores={space.output}",
                f"--output={space.folder}/o",
                "--top=50%",
                "--by=edu_score",
            ]
        )
        == 0
    )
    assert space.work(space.folder / "o") == (0, 70)


def test_an_inputs_own_scores_survive_in_any_case(space):
    save(fineweb(4, score=[1, 2, 3, 4], int_score=[9] * 4), space.input / "a.parquet")
    save(fineweb(2, 1, Score=[5, 6], input_score=["x", "y"]), space.input / "b.parquet")
    assert space.run("--where=input_score > 1", "--keep=score < 100") == 0
    table = space.table()
    assert table["input_score"].to_pylist() == [2, 3, 4, 5, 6]
    assert table["input_int_score"].to_pylist() == [9, 9, 9, None, None]
    assert table["input_input_score"].to_pylist() == [None, None, None, "x", "y"]
    assert table.column_names[-2:] == ["score", "int_score"]


def test_a_value_that_breaks_a_rule_names_its_file(space, capsys):
    save(fineweb(4, n=["1", "2", "x", "4"]), space.input / "a.parquet")
    assert space.run("--where=n::INT > 1") == 1
    assert "a.parquet makes --where fail" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where=langauge = 'en'"], "The columns are: text, id, dump"),
        (["--where=score > 1"], "The columns are: text"),
        (["--keep=edu_score > 1"], "token_count, score, int_score"),
        (["--keep=score"], "Make it a condition"),
        (["--keep=score >"], "not valid SQL"),
        (["--keep=true; COPY (SELECT 1) TO 'x'"], "not valid SQL"),
        (["--keep=text IN (FROM 'x.csv')"], "no subquery"),
        (["--keep=random() < 0.5"], "same rows"),
        (["--keep=score > avg(score) OVER ()"], "window"),
        (["--keep=true", "--threshold=2"], "not allowed with"),
        (["--top=0.1"], "such as 10%"),
        (["--top=10%", "--by=url"], "must give a number"),
        (["--per=dump"], "need --top"),
        (["--model=edu-small"], "a name of its own"),
    ],
)
def test_a_wrong_rule_is_refused_before_anything_is_written(space, capsys, flags, message):
    save(B, space.input / "a.parquet")
    assert space.run(*flags) == 2
    assert message in capsys.readouterr().err
    assert not space.output.exists()


def test_labels_need_a_rule_and_a_budget_needs_token_counts(space, toxicity, capsys):
    save(B.drop_columns("token_count"), space.input / "a.parquet")
    assert space.run(model=toxicity) == 2
    assert "label, probs.fine, probs.toxic" in capsys.readouterr().err
    assert space.run("--top-tokens=2B") == 2
    assert "needs a `token_count` column" in capsys.readouterr().err


@pytest.mark.parametrize("rule", ["label = 'Toxic'", "LABEL NOT IN ('fine', 'Toxic')"])
def test_a_label_that_the_model_lacks_is_refused(space, toxicity, capsys, rule):
    save(B, space.input / "a.parquet")
    assert space.run(f"--keep={rule}", model=toxicity) == 2
    assert "never 'Toxic'. Name one of its 2 labels, such as: toxic" in capsys.readouterr().err
    assert not space.output.exists()
