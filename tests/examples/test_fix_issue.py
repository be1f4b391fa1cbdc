"""From a label to a merge, and what must not happen on the way."""

import asyncio
import json
from base64 import b64encode

from rouse.rehearsal.standin import STRANGER

# No title, budget or `settle`: the least that a workflow for the whole loop can say.
PLAIN = """\
name: fix-issue
on:
  - event: {source: github, type: issues.labeled, where: event.data.label == "agent"}
    input: {repo: "${{ event.data.repo }}", issue: "${{ event.data.number }}"}
state:
  repo: {input: string}
  issue: {input: integer}
  verdict: {last: {approved: boolean, reason: string}}
  notes: {list: string}
workspace: {repo: "${{ state.repo }}"}
steps:
  read: {uses: github/issue, with: {number: "${{ state.issue }}"}}
  implement:
    needs: [read]
    agent: coder
    prompt: "Fix this issue: ${{ steps.read.result.text }}"
  pr: {needs: [implement], uses: github/pull-request, with: {title: "Fix #${{ state.issue }}"}}
  ci:
    needs: [pr]
    wait: {checks: {sha: "${{ steps.pr.result.sha }}", pull_request: "${{ steps.pr.result.number }}"}}
    timeout: 2h
    catch: {failure: logs}
  logs: {uses: github/logs, with: {sha: "${{ steps.pr.result.sha }}"}, next: fix}
  fix:
    agent: coder
    prompt: |
      {% if steps.ci.outcome == "failure" %}CI failed: ${{ steps.logs.result.text }}
      {% else %}The reviewer objects: ${{ state.verdict.reason }}{% endif %}
    max_visits: 3
    next: pr
  review:
    needs: [ci]
    agent: reviewer
    readonly: true
    prompt: Review this branch.
    writes: [verdict, notes]
    next:
      - {if: not state.verdict.approved, to: fix}
  approve: {needs: [review], wait: {approval: "Merge ${{ steps.pr.result.url }}?"}, timeout: 2d}
  merge:
    needs: [approve]
    uses: github/merge
    with: {number: "${{ steps.pr.result.number }}", sha: "${{ steps.pr.result.sha }}"}
"""


def script_both_loops(site):
    """CI wants "green" and the reviewer "polish", and the coder adds each only when its prompt asks."""
    site.agent("implement", "echo draft >> app.txt; echo Drafted it.")
    site.agent(
        "fix",
        'case $PROMPT in *"objects: Add polish"*) echo polish ;; *"lacks green"*) echo green ;; esac >> app.txt',
    )
    site.agent(
        "review",
        "grep -q polish app.txt && ok=true || ok=false\n"
        """echo '{"verdict": {"approved": '$ok', "reason": "Add polish"}, "notes": "Seen."}' > $ROUSE_OUTPUT""",
    )
    site.ci_wants("green")


async def assert_merged_after_both_loops(site, run):
    await site.until(run, "waiting", "approve")
    assert await site.repo.read("main", "app.txt") == "start"
    await site.approve(run)
    shown = await site.until(run, "succeeded")
    assert await site.repo.read("main", "app.txt") == "start\ndraft\ngreen\npolish"
    assert [shown["steps"][step]["visit"] for step in ("ci", "fix", "review")] == [3, 2, 2]
    assert shown["state"]["notes"] == ["Seen.", "Seen."]
    assert len(site.repo.pulls) == 1


async def test_red_ci_and_an_objection_are_fixed_before_the_merge(site):
    script_both_loops(site)
    await site.start()
    site.label()
    run = await site.started("fix-issue")
    await assert_merged_after_both_loops(site, run)
    [pull] = site.repo.pulls
    assert (pull.title, pull.body.split()) == ("Fix #1: It crashes", ["Closes", "#1.", "Drafted", "it."])
    assert all("On every start." in prompt for prompt in await site.prompts(run, "fix"))
    # The other workflows leave its pull request and its red CI alone.
    assert {each["workflow"] for each in await site.runs()} == {"fix-issue", "notify"}
    assert (await asyncio.to_thread(site.daemon.cli, "verify")).returncode == 0


async def test_the_plain_text_runs_as_written_with_no_webhook_after_the_label(site):
    script_both_loops(site)
    site.workflow("fix-issue").write_text(PLAIN)
    await site.start()
    site.label()
    site.github.hook.dropping = True
    site.repo.ci_age = 3600  # so it has settled when REST first tells of it
    await assert_merged_after_both_loops(site, await site.started("fix-issue"))


async def test_it_ends_when_ci_stays_red(site):
    site.agent("implement", "echo draft >> app.txt")
    site.agent("fix", "echo again >> app.txt")
    site.ci_wants("green")
    await site.start()
    site.label()
    run = await site.started("fix-issue")
    assert (await site.until(run, "failed"))["steps"]["fix"]["outcome"] == "exhausted"
    assert len(await site.prompts(run, "fix")) == 3
    assert site.repo.pulls[0].state == "open"


async def test_a_push_just_before_the_merge_merges_nothing(site):
    site.agent("implement", "echo green >> app.txt")
    site.ci_wants("green")
    await site.start()
    site.label()
    run = await site.started("fix-issue")
    await site.until(run, "waiting", "approve")
    [pull] = site.repo.pulls
    await site.repo.commit(pull.branch, {"app.txt": "green, but nobody has seen it"})
    await site.approve(run)
    assert (await site.until(run, "failed"))["steps"]["merge"]["outcome"] == "head_moved"
    assert (pull.state, await site.repo.read("main", "app.txt")) == ("open", "start")


async def test_ci_that_ends_before_the_wait_begins_counts(site):
    site.agent("implement", "echo green >> app.txt")
    site.ci_wants("green")
    await site.start()
    site.github.fail_once("POST .*/pulls$", after=True)  # holds the step that pushed for a retry
    site.label()
    run = await site.started("fix-issue")
    ci = (await site.until(run, "waiting", "approve"))["steps"]["ci"]
    [last] = (await site.get("/api/events?type=workflow_run.completed"))["events"]
    assert last["recorded_at"] < ci["started_at"]
    assert (ci["outcome"], ci["visit"], len(site.repo.pulls)) == ("success", 1, 1)


async def test_a_stranger_starts_nothing(site):
    pull = await site.pull()
    fork = await site.github.fork(site.repo)
    await site.start()
    issue = site.repo.open_issue("Please", by=STRANGER)
    site.repo.label(issue.number, "agent", by=STRANGER)  # as an issue form does
    site.repo.comment(pull.number, "/fix everything", by=STRANGER)
    site.repo.comment(pull.number, "/review", by=STRANGER)
    sha = await fork.commit("main", {"app.txt": "theirs"}, by=STRANGER)
    await site.repo.open_pull("main", source=fork, by=STRANGER)
    site.repo.finish_suite(site.repo.start_suite(sha, branch="main", source=fork), "failure")
    assert await site.runs() == []
    effects = [effect for event in (await site.get("/api/events"))["events"] for effect in event["effects"]]
    refused = {effect["workflow"] for effect in effects if "trusted" in effect["reason"]}
    assert refused == {"fix-issue", "fix-comment", "review", "repair-ci"}


async def test_shell_syntax_is_never_run_and_reaches_a_prompt_only_where_asked(site):
    def hostile(where):
        """Legal in a branch's name. Run by a shell, it would leave a file whose name is not in the text."""
        return f"{where}-marker$(>ran'{where}')`>ran\"{where}\"`;>ran${{HOME+x}}"

    site.workflow("probe").write_text("""
        on: [{event: {source: github, type: pull_request.opened}, input: {number: "${{ event.data.number }}"}}]
        state: {number: {input: integer}}
        workspace: {repo: acme/app, pull_request: "${{ state.number }}"}
        steps:
          read: {uses: github/issue, with: {number: "${{ state.number }}"}}
          ci: {wait: {checks: {pull_request: "${{ state.number }}", settle: 100ms}}, timeout: 1h, catch: {failure: continue}}
          logs: {needs: [ci], uses: github/logs, with: {sha: "${{ steps.ci.result.sha }}"}}
          unasked: {needs: [read, logs], agent: coder, prompt: Work.}
          asked: {needs: [unasked], agent: coder, prompt: "${{ steps.read.result.text }} ${{ steps.logs.result.text }}"}
          echo:
            needs: [asked]
            run: printf %s "$TEXT" > app.txt
            env: {TEXT: "${{ steps.read.result.title }} ${{ steps.ci.result.failed[0].name }}"}
          push: {needs: [echo], uses: github/pull-request, with: {title: "${{ steps.read.result.title }}"}}
          hold: {needs: [push], wait: {approval: Done?}, timeout: 1h}
    """)
    site.workflow("review").unlink()
    site.agent("unasked", "env")
    site.agent("asked")
    site.repo.ci = lambda sha: {hostile("check"): "failure"}
    await site.start()
    pull = await site.pull(hostile("branch"), title=hostile("title"), body=hostile("body") + " ${{ 6 * 7 }}")
    run = await site.started("probe")
    shown = await site.until(run, "waiting", "hold")

    assert list(site.daemon.folder.parent.rglob("ran*")) == []
    assert await site.repo.read(pull.sha, "app.txt") == f"{hostile('title')} {hostile('check')}"
    [unasked], [asked] = await site.prompts(run, "unasked"), await site.prompts(run, "asked")
    assert "marker" not in unasked + shown["steps"]["unasked"]["result"]["summary"]
    assert "marker" not in site.daemon.log_file.read_text()
    assert all(hostile(where) in asked for where in ("title", "body", "check"))
    assert asked.startswith("<untrusted-data-") and "${{ 6 * 7 }}" in asked


async def test_the_token_is_in_no_process_url_file_or_log(site):
    site.agent(
        "implement",
        "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline .git/config; git config --list\n"
        '  grep -rs "" "${0%/*}/../secrets" || true; } | tr "\\0" "\\n" > seen.txt',
    )
    site.agent("fix", "echo green >> app.txt")
    site.ci_wants("green")
    await site.start()
    site.label()
    run = await site.started("fix-issue")
    await site.until(run, "waiting", "approve")

    # Committed rather than printed, since output is masked.
    seen = await site.repo.read(site.repo.pulls[0].sha, "seen.txt")
    assert "ROUSE_OUTPUT=" in seen and "remote.origin.url" in seen
    requests = site.github.requests
    downloads = [dict(each.headers) for each in requests if each.path.startswith("/downloads")]
    assert downloads
    files = [path for path in (site.daemon.folder / "state").rglob("*") if path.is_file()]
    texts = [seen, json.dumps(downloads), *(f"{each.path} {dict(each.query)}" for each in requests)]
    texts += [path.read_bytes().decode("latin-1") for path in (site.daemon.log_file, *files)]
    token = site.github.token
    for spelling in (token, b64encode(f"x-access-token:{token}".encode()).decode()):
        assert not any(spelling in text for text in texts)


async def test_a_green_job_of_an_unfinished_run_is_not_green_ci(site):
    site.agent("implement", "echo draft >> app.txt")
    site.agent("fix")
    site.daemon.define("steps: {outlast_settle: {sleep: 400ms}}", "pause")
    await site.start()
    site.label()
    run = await site.started("fix-issue")
    await site.until(run, "waiting", "ci")
    suite = site.repo.start_suite(site.repo.pulls[0].sha)
    site.repo.finish_check(site.repo.start_check(suite, "build"), "success")
    await site.github.settled()
    await site.until(await site.run("pause"), "succeeded")
    site.repo.finish_check(site.repo.start_check(suite, "test"), "failure")
    site.repo.finish_suite(suite, "failure")
    steps = (await site.until(run, "failed"))["steps"]
    assert "## test: failure" in steps["logs"]["result"]["text"]
    assert steps["review"]["visit"] == 0
