"""The fix-issue workflow in Python. Use it in place of fix-issue.yaml: both have the same name."""

from dataclasses import dataclass

from rouse import GITHUB, State, Step, Workflow, input_channel, last_channel, list_channel


@dataclass
class Verdict:
    approved: bool
    reason: str


class Fix(State):
    repo = input_channel(str)
    issue = input_channel(int)
    verdict = last_channel(Verdict)
    notes = list_channel(str)


def implement_prompt(s: Fix) -> str:
    return f"""\
Fix the issue below in this repository. Find the cause first, make the smallest change that removes it,
and add a test that fails without it. Follow the project's conventions, and run its tests.
Leave your work in this folder: it is committed and pushed for you.
Your last message becomes the pull request's description, so say what was wrong and what you changed.

{read.result(s).text}
"""


def fix_prompt(s: Fix) -> str:
    if s.verdict and ci.outcome(s) != "failure":
        trouble = f"The reviewer objects: {s.verdict.reason}"
    else:
        trouble = "CI failed. Remove the cause, and don't skip, delete or weaken a test to get past it.\n"
        trouble += str(logs.result(s).text)
    return f"""\
This branch is meant to fix the issue at the end, and needs more work.
{trouble}
Run the tests, and leave your work in this folder: it is committed and pushed for you.

{read.result(s).text}
"""


def review_prompt(s: Fix) -> str:
    return f"""\
Review this branch against the issue below. `git branch -r` names its base, and CI has passed.
Approve if it solves the issue, breaks nothing, and changes nothing that the issue doesn't call for.
Otherwise say exactly what must change. Put lesser remarks in `notes`.

{read.result(s).text}
"""


def number(s: Fix) -> int:
    return pr.result(s).number


def sha(s: Fix) -> str:
    return pr.result(s).sha


flow = Workflow(
    "fix-issue",
    Fix,
    description='Takes an issue labelled "agent" to a merged pull request. A person approves the merge.',
    title=lambda s: f"Fix {s.repo}#{s.issue}",
    budget_usd=25,
)
flow.workspace(lambda s: s.repo)

# Only a label from someone with rights on the repository counts.
labelled = flow.on(GITHUB, "issues.labeled", where=lambda e: e.data.label == "agent", overlap="skip")
labelled.input(Fix.repo, lambda e: e.data.repo).input(Fix.issue, lambda e: e.data.number)

read = flow.github.issue("read", number=lambda s: s.issue)
implement = flow.agent("implement", "coder", implement_prompt, needs=[read])
pr = flow.github.pull_request(
    "pr",
    title=lambda s: f"Fix #{s.issue}: {read.result(s).title}",
    body=lambda s: f"Closes #{s.issue}.\n\n{implement.result(s).summary}",
    needs=[implement],
)
ci = flow.wait("ci", flow.checks(sha=sha, pull_request=number), timeout="2h", needs=[pr])
logs = flow.github.logs("logs", sha=sha)
fix = flow.agent("fix", "coder", fix_prompt, max_visits=3)
review = flow.agent(
    "review", "reviewer", review_prompt, readonly=True, writes=[Fix.verdict, Fix.notes], needs=[ci]
)
approve = flow.wait(
    "approve", flow.approval(lambda s: f"Merge {pr.result(s).url}?"), timeout="2d", needs=[review]
)
# Merges the commit that was tested and approved. If the branch has moved since, it merges nothing.
flow.github.merge("merge", number=number, sha=sha, needs=[approve])
flow.output(lambda s: pr.result(s).url)

ci.catch(failure=logs)
logs.next(fix)
fix.next(pr)


@review.router(fix)
def after_review(s: Fix) -> Step | None:
    return None if s.verdict and s.verdict.approved else fix
