"""The scripts and examples that set darm-pg up."""

import os
import shutil
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]

APT_CACHE = '[ "$LC_ALL" = C ] && echo "  Depends: postgresql-15" || echo "  Dépend: postgresql-15"'
APT_GET = 'case "$*" in *install*) echo "$*"; exit 1;; esac'


def test_the_server_s_packages_are_found_in_any_language(tmp_path):
    mocks = tmp_path / "venv/bin"
    mocks.mkdir(parents=True)
    for name, body in {"apt-cache": APT_CACHE, "apt-get": APT_GET, "id": "echo 1000", "python": "exit 1"}.items():
        (mocks / name).write_text(f"#!/bin/sh\n{body}\n", "utf-8")
        (mocks / name).chmod(0o755)
    environment = {"PATH": f"{mocks}:{os.environ['PATH']}", "LANG": "fr_FR.UTF-8"}
    command = [shutil.which("sh"), ROOT / "scripts/with-postgres", "venv", "true"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "postgresql-15 postgresql-client-15" in done.stderr


def test_the_kubernetes_example_can_spill_and_needs_no_lasting_volume():
    blocks = [block.partition("```")[0] for block in (ROOT / "docs/operations.md").read_text("utf-8").split("```yaml")]
    (job,) = yaml.safe_load_all(next(block for block in blocks[1:] if "CronJob" in block))
    pod = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["volumeMounts"] == [{"name": "spill", "mountPath": "/tmp"}]
    assert pod["volumes"] == [{"name": "spill", "emptyDir": {}}]
