"""`python -m tests.bench [PART...]`. A part is a module here whose `measure()` yields figures."""

import importlib
import sys
from pathlib import Path

import pytest

parts = sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef measure(" in path.read_text()
)
if unknown := set(sys.argv[1:]) - set(parts):
    sys.exit(f"There is no part {', '.join(unknown)}. Choose from: {', '.join(parts)}.")
for part in sys.argv[1:] or parts:
    print(f"\n{part}", flush=True)
    try:
        for figure in importlib.import_module(f"tests.bench.{part}").measure():
            print(f"  {figure}", flush=True)
    except pytest.skip.Exception as why:
        print(f"  Skipped: {why}.")
