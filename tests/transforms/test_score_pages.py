import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that

from edusieve import EdusieveError, ScorePages
from edusieve.models.classifiers import loading
from tests.support import card_scores, texts, tiny_classifier


def test_scores_pages_in_a_users_pipeline_with_one_copy_of_the_model(tmp_path, caplog):
    model = tiny_classifier(tmp_path)
    pages = [{"id": i, "body": text} for i, text in enumerate([*texts(40), None, " "])]
    expected = card_scores(model, texts(40)).tolist()

    def check(rows):
        rows = sorted(rows, key=lambda row: row["id"])
        assert [row["score"] for row in rows[:40]] == pytest.approx(expected, abs=1e-4)
        assert [row["int_score"] for row in rows[:40]] == [
            round(min(max(s, 0), 5)) for s in expected
        ]
        assert rows[40:] == [page | {"score": None, "int_score": None} for page in pages[40:]]

    caplog.set_level("INFO", loading.log.name)
    threads = PipelineOptions(["--direct_num_workers=4", "--direct_running_mode=multi_threading"])
    with beam.Pipeline("FnApiRunner", threads) as pipeline:
        score = ScorePages(model, text_column="body", precision="fp32", batch_size=4)
        assert_that(pipeline | beam.Create(pages) | score, check)
    assert caplog.text.count("Scoring with") == 1


def test_named_steps_add_their_own_columns(model):
    def check(rows):
        (row,) = rows
        assert list(row) == ["text", "a_score", "a_int_score", "b_score", "b_int_score"]
        assert row["a_score"] == row["b_score"] is not None

    with beam.Pipeline("FnApiRunner") as pipeline:
        pages = pipeline | beam.Create([{"text": "the cell"}])
        assert_that(pages | ScorePages(model, name="a") | ScorePages(model, name="b"), check)


def test_a_template_reads_the_pages_other_fields(model):
    def check(rows):
        assert rows[0]["score"] == pytest.approx(card_scores(model, ["oil: the cell"])[0], abs=1e-4)

    with beam.Pipeline("FnApiRunner") as pipeline:
        pages = pipeline | beam.Create([{"text": "the cell", "url": "oil"}])
        assert_that(pages | ScorePages(model, template="{url}: {text}", precision="fp32"), check)


@pytest.mark.parametrize("option", [{"precision": "float16"}, {"device": "gpu"}, {"batch_size": 0}])
def test_a_bad_option_is_refused_before_the_pipeline_runs(model, option):
    with pytest.raises(EdusieveError, match=next(iter(option))):
        ScorePages(model, **option)


def test_a_page_without_the_text_column_is_named(model):
    with pytest.raises(Exception, match=r"from .*body"), beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([{"body": "a"}]) | ScorePages(model)
