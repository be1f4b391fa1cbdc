"""The demo's scripted agents. Like any `command` agent, they get a prompt on stdin and work in a clone."""

import json
import os
import subprocess
import sys
from pathlib import Path

SOURCE, TESTS = Path("slug.py"), Path("test_slug.py")
SLUG = 'import re\n\n\ndef slug(title):\n    return "-".join(re.findall("[{}]+", title.lower()))\n'
NEW_TEST = """
    def test_punctuation(self):
        self.assertEqual(slug("Hello, World!"), "hello-world")
"""


def code(prompt: str) -> None:
    """Forgets digits until CI's log is in its prompt."""
    if "FAIL: test_digits" in prompt:
        SOURCE.write_text(SLUG.format("a-z0-9"))
        print("Kept digits too.")
    else:
        SOURCE.write_text(SLUG.format("a-z"))
        TESTS.write_text(TESTS.read_text() + NEW_TEST)
        print("Kept only letters, and added a test.")


def review() -> None:
    changed = subprocess.check_output(["git", "diff", "--name-only", "origin/main"], text=True).split()
    approved = TESTS.name in changed
    reason = "The fix comes with a test." if approved else "Add a test."
    updates = {"verdict": {"approved": approved, "reason": reason}, "notes": []}
    Path(os.environ["ROUSE_OUTPUT"]).write_text(json.dumps(updates))
    print(reason)


if __name__ == "__main__":
    if sys.argv[1] == "coder":
        code(sys.stdin.read())
    else:
        review()
