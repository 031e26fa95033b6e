"""The package, installed outside the checkout, does what the checkout does."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from pipelines.__main__ import COMMANDS
from tests.curating import ROOT
from tests.support import fineweb, save

pytestmark = pytest.mark.installed
UV = Path(sys.executable).with_name("uv")
PACKAGES = ("pipelines", "transforms", "models", "run_configs")


def run(*command, cwd):
    result = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, model, source):
    run("git", "clone", "--quiet", ROOT, clone := tmp_path / "clone", cwd=tmp_path)
    tracked = run("git", "ls-files", *PACKAGES, cwd=clone).split()
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path / "dist", clone, cwd=tmp_path)
    target = next((tmp_path / "dist").glob("*.whl")) if source == "wheel" else f"git+file://{clone}"
    run(UV, "venv", "--python", sys.executable, tmp_path / "env", cwd=tmp_path)
    python, edusieve = tmp_path / "env/bin/python", tmp_path / "env/bin/edusieve"
    run(UV, "pip", "install", "--python", python, "--no-deps", target, cwd=tmp_path)
    shutil.rmtree(clone)
    # Borrow the dependencies, but not the editable install: a plain path runs no .pth file.
    (site,) = (tmp_path / "env/lib").glob("python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    assert [name for name in tracked if not (site / name).is_file()] == []
    assert str(site) in run(python, "-c", "import models; print(models.__file__)", cwd=tmp_path)
    for name in COMMANDS:
        assert f"usage: edusieve {name}" in run(edusieve, name, "--help", cwd=tmp_path)
    if source == "wheel":
        assert "Kept, for example" in run(python, "-m", "pipelines.curate", cwd=tmp_path)
    save(fineweb(20), tmp_path / "pages.parquet")
    flags = ["--input=pages.parquet", "--output=out", f"--model={model}"]
    run(edusieve, "curate", *flags, cwd=tmp_path)
    assert json.loads((tmp_path / "out/manifest.json").read_text())["complete"]
    run(edusieve, "curate", *flags, "--config=run_configs/flink.yaml", "--dry-run", cwd=tmp_path)
