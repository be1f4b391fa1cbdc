"""Turns the files of an attempt that has ended into its report."""

import codecs
import re
import signal
from contextlib import suppress

from msgspec.structs import replace

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.jobs import AgentJob, Order, Report
from rouse.core.values import Json, decode
from rouse.processes import sandbox
from rouse.processes.executor import Fate
from rouse.processes.masking import Masker
from rouse.processes.output import tail
from rouse.processes.wrapper import NAME, Files, Status, disk_is_full, read_bytes, size

STOPPED = "It was stopped."
LOST = "The process vanished before it finished: the machine restarted, or something killed it."
FULL_DISK = "The disk was full while it ran, which may be the cause."
UNKEPT = "[The rest was not kept, because the disk was full.]"
_NOT_STARTED = re.compile(rf"{NAME}: (?:(?:line )?\d+: )?(?:exec: )?(.*): ([^:]+)")


def of_command(order: Order, files: Files, status: Status | None, masker: Masker) -> Report:
    """For a `run` step or a `command` agent, as if it had ended by itself."""
    code = status.exit_code if status else None
    rest = {"cost_usd": None, "tokens": None} if isinstance(order.job, AgentJob) else {"exit_code": code}
    result = {"summary": tail(files.stdout, masker), **rest}
    if code != 0:
        return Report(outcome="failure", result=result, error=describe_exit(files, code, masker))
    try:
        return Report(outcome="success", result=result, updates=masker.json(_updates(order, files)))
    except Invalid as error:
        return Report(outcome="failure", result=result, error=masker.text(str(error)))


def overruled(
    report: Report, files: Files, status: Status | None, fate: Fate | None, *, stopped: bool, rebooted: bool
) -> Report:
    """What happened to an attempt counts for more than what it says of itself."""
    code = status.exit_code if status else None
    cut = status is not None and status.cut
    if files.output_size() > limits.OUTPUT:
        outcome = "failure"
        error = (
            f"It wrote more than {limits.OUTPUT // limits.MIB} MiB of output and was ended. "
            "Make it quieter, or have it write to a file."
        )
    elif stopped and (code is None or cut) and not rebooted:
        outcome, error = "failure", STOPPED
    elif fate:
        outcome, error = fate
    elif code is None or (cut and code != 0):
        outcome, error = "lost", LOST
    elif rebooted and (cut or code > 128 or (code == 0 and report.error)):
        # The shutdown ended it, or its updates had not reached the disk.
        outcome, error = "lost", LOST
    else:
        return report
    return replace(report, outcome=outcome, error=error, updates=None, not_before=None)


def with_disk_trouble(report: Report, files: Files) -> Report:
    """A summary that the disk cut short must not pass for whole, nor its failure for the command's own."""
    cut = files.unkept("stdout") and files.output_size() <= limits.OUTPUT
    if report.outcome != "success" and (cut or files.unkept("stderr") or disk_is_full(files.folder)):
        # A preset's result is in the stream that was cut, so it is resumed.
        outcome = "lost" if cut and report.resumable and report.error != STOPPED else report.outcome
        report = replace(report, outcome=outcome, error=f"{FULL_DISK} {report.error}")
    if cut and report.result and not report.resumable:
        summary = f"{report.result['summary']}\n{UNKEPT}".lstrip()[-limits.SUMMARY_CHARS :]
        report = replace(report, result=report.result | {"summary": summary})
    return report


def describe_exit(files: Files, code: int | None, masker: Masker) -> str:
    said = tail(files.stderr, masker, 500)
    if code == 1 and said.startswith("bwrap: ") and not size(files.stdout):
        return f"The sandbox could not start ({said}). {sandbox.REMEDY}"
    if code in (126, 127) and (match := _NOT_STARTED.fullmatch(said)):
        if code == 126:
            return f'"{match[1]}" can\'t be run ({match[2]}). Make it executable, with chmod +x.'
        return (
            f'"{match[1]}" was not found, or the interpreter on its first line. Install it on the daemon\'s '
            "PATH or give its full path; in the sandbox, its folder may need to be in sandbox_readable."
        )
    how = f"It exited with code {code}"
    if code and code > 128:
        with suppress(ValueError):
            how += f" ({signal.Signals(code - 128).name})"
    # On a line of their own, the process's words stay out of the daemon's log.
    return f"{how}.\n{said}".rstrip()


def _updates(order: Order, files: Files) -> Json:
    try:
        data = read_bytes(files.updates, 0, min(size(files.updates), limits.UPDATES) + 1)
    except FileNotFoundError:
        data = b""
    except OSError:
        raise Invalid("ROUSE_OUTPUT is not a plain, readable file. Write the updates to that path.") from None
    if len(data) > limits.UPDATES:
        raise Invalid("ROUSE_OUTPUT is larger than 1 MiB. Keep large data in files, and return their names.")
    if data.strip():
        updates = decode(data.removeprefix(codecs.BOM_UTF8), "ROUSE_OUTPUT")
        if not isinstance(updates, dict):
            raise Invalid('ROUSE_OUTPUT is not a JSON object. Write one such as {"channel": "value"}.')
        return updates
    if order.schema and (required := order.schema.get("required")):
        raise Invalid(f"It wrote no updates. Write a JSON object with {', '.join(required)} to ROUSE_OUTPUT.")
    return None
