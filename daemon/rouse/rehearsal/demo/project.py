"""The demo's repository, its bug, and a CI that really runs its tests."""

import asyncio
import subprocess
import sys
from pathlib import Path

from rouse.rehearsal.standin import Repo

NAME = "acme/blog"
SOURCE = "slug.py"
ISSUE = ("Punctuation ends up in links", 'The post "Hello, World!" gets the link /hello,-world!')
FILES = {
    SOURCE: 'def slug(title):\n    return title.lower().replace(" ", "-")\n',
    "test_slug.py": """import unittest

from slug import slug


class Slugs(unittest.TestCase):
    def test_digits(self):
        self.assertEqual(slug("Top 10"), "top-10")
""",
}


class CI:
    """Holds each commit until `go` is set, so that the daemon can be killed meanwhile."""

    def __init__(self, repo: Repo, folder: Path) -> None:
        self.go = asyncio.Event()
        self._repo = repo
        self._folder = folder

    async def __call__(self, sha: str) -> dict[str, str]:
        await self.go.wait()
        (checkout := self._folder / sha).mkdir(parents=True)
        for name in FILES:
            (checkout / name).write_text(await self._repo.read(sha, name))
        tests = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-B", "-m", "unittest"],
            cwd=checkout,
            env={},
            capture_output=True,
            text=True,
            start_new_session=True,
        )
        self._repo.log = tests.stderr
        return {"tests": "failure" if tests.returncode else "success"}
