"""Parts that a test needs from outside the project. Where one is missing, the test skips."""

import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def github_payloads():
    folder = ROOT.parent / "shared" / "github-payloads"
    return folder if folder.is_dir() else pytest.skip(f"GitHub's sample payloads are not in {folder}")
