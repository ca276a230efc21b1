import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
PARAMS, METRICS = "models/search/params.toml", "build/dvc/search/metrics.json"


def imported(file):
    """A file of models/, and those that it imports from there."""
    found = {file}
    for node in ast.walk(ast.parse((ROOT / file).read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                found |= imported(f"{Path(file).parent}/{name}.py")
    return found


@pytest.mark.parametrize("stage", STAGES)
def test_a_step_depends_on_just_the_code_that_it_runs(stage):
    script = STAGES[stage]["cmd"].split()[1]
    assert {name for name in STAGES[stage]["deps"] if name.endswith(".py")} == imported(script)


@pytest.fixture
def project(tmp_path):
    """Runs commands in a git repository that holds a copy of the recipes."""
    pytest.importorskip("matplotlib")
    if not shutil.which("dvc"):
        pytest.skip("dvc is not installed")
    folder = tmp_path / "project"
    shutil.copytree(ROOT / "models", folder / "models")
    (folder / ".dvc").mkdir()
    for name in ("dvc.yaml", "params.yaml", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, folder / name)
    change(folder / PARAMS, "iterations", 4)
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DVC_NO_ANALYTICS": "1",
        "DVC_SITE_CACHE_DIR": str(tmp_path / "site"),
        "DVC_GLOBAL_CONFIG_DIR": str(tmp_path / "global"),
        "GIT_CONFIG_GLOBAL": os.devnull,
    }

    def run(command):
        done = subprocess.run(command.split(), cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run.folder = folder
    for words in ("init", "config user.name test", "config user.email test@example.com"):
        run(f"git {words}")
    return run


def change(path, name, value):
    path.write_text(re.sub(rf"(?m)^{name} = \S+", f"{name} = {value}", path.read_text()))


def ran(output):
    return re.findall(r"Running stage '(\w+)'", output)


def test_only_what_changed_is_rebuilt_and_experiments_compare(project):
    settings = project("dvc config --list").split()
    assert {"core.analytics=false", "core.check_update=false"} <= set(settings)

    assert ran(project("dvc repro search_train")) == ["search_generate", "search_train"]
    first = json.loads((project.folder / METRICS).read_text())["ndcg@10"]
    project("git add .")
    project("git commit -m baseline")
    change(project.folder / "models/feed/params.toml", "seed", 1)
    assert ran(project("dvc repro search_train")) == []

    tried = project(f"dvc exp run search_train --name shallow -S {PARAMS}:depth=1")
    assert ran(tried) == ["search_train"]
    difference = json.loads(project("dvc exp diff HEAD shallow --json"))
    assert difference["params"][PARAMS] == {"depth": {"old": 6, "new": 1, "diff": -5}}
    ndcg = difference["metrics"][METRICS]["ndcg@10"]
    assert ndcg["old"] == first > ndcg["new"]

    # Going back takes the first model from the cache.
    project(f"git checkout {PARAMS}")
    assert ran(project("dvc repro search_train")) == []
    assert json.loads((project.folder / METRICS).read_text())["ndcg@10"] == first
