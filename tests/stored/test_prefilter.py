"""A prefilter of format 2 is still the same prefilter, to outputs and to pages."""

import json

import pytest

from edusieve.models.prefilter.prefilter import SETTINGS, Prefilter, fingerprint_of
from edusieve.transforms.inputs.storage import Folder
from tests.stored.write_prefilter import FOLDER, PAGES


def test_it_keeps_its_fingerprint_and_its_verdicts():
    expected = json.loads((FOLDER / "expected.json").read_text())
    settings, loaded = (FOLDER / SETTINGS).read_bytes(), Prefilter.load(Folder(str(FOLDER)).read)
    assert json.loads(settings)["format"] == 2
    assert loaded.fingerprint == fingerprint_of(settings) == expected["fingerprint"]
    assert loaded.student(PAGES) == pytest.approx(expected["guesses"], abs=1e-4)
    assert loaded.passes(PAGES).tolist() == expected["passes"]
    assert set(expected["passes"]) == {True, False}
