"""The demo, from a real install and outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")
# These files describe the source of an install.
INSTALLER_RECORDS = {"RECORD", "direct_url.json", "uv_cache.json", "uv_build.json"}


def run_command(*command, directory):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


def build_wheel(output_directory):
    run_command(UV, "build", "--wheel", "--out-dir", output_directory, directory=ROOT)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


def list_installed_files(package, directory):
    options = "--no-deps", "--python", sys.executable, "--target", directory
    run_command(UV, "pip", "install", *options, package, directory=ROOT)
    paths = [path for path in directory.rglob("*") if path.name not in INSTALLER_RECORDS]
    return {path.relative_to(directory) for path in paths}


@pytest.mark.slow
def test_git_and_the_wheel_install_the_same_files(tmp_path):
    """A file that was never committed would be missing from the install from git."""
    from_wheel = list_installed_files(build_wheel(tmp_path), tmp_path / "wheel")
    from_git = list_installed_files(f"git+{ROOT.as_uri()}", tmp_path / "git")
    assert Path("zoo/__init__.py") in from_git
    assert from_git == from_wheel


@pytest.mark.slow
def test_the_demo_runs_from_an_install(tmp_path):
    package = build_wheel(tmp_path)
    (tmp_path / "zoo-mediation.png").write_text("a file of the user's")
    install = "--isolated", "--python", sys.executable, "--from", package
    result = run_command(UV, "tool", "run", *install, "zoo", "demo", directory=tmp_path)
    assert "through ozone" in result.stdout
    assert "Without those four days" in result.stdout
    assert "Caution" not in result.stdout
    assert "100%" not in result.stderr  # redirected output gets no progress bar
    assert "Warning" not in result.stderr
    assert (tmp_path / "zoo-mediation.png").read_text() == "a file of the user's"
    assert (tmp_path / "zoo-mediation-2.png").read_bytes().startswith(b"\x89PNG")
