"""The rest of config/workflows."""

import asyncio
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rouse.config import load_config, load_secrets
from rouse.engine.catalog import Catalog
from tests.support.parts import ROOT, program


def test_they_load_against_the_example_config_with_no_warning_and_no_secret(tmp_path):
    (tmp_path / "rouse.toml").write_text((ROOT / "config/rouse.toml").read_text())
    (tmp_path / "workflows").symlink_to(ROOT / "config/workflows")
    config = load_config(tmp_path / "rouse.toml")
    catalog = Catalog.load(config)
    assert catalog.problems == {}
    files = (ROOT / "config/workflows").glob("*.yaml")
    names = {path.stem for path in files if not path.stem.endswith(".test")}
    assert {name: entry.warnings for name, entry in catalog.entries.items()} == dict.fromkeys(names, ())
    assert load_secrets(config).values() == set()


async def test_review_comments_on_a_new_pull_request_and_when_asked(site):
    site.agent("review", "grep -q person app.txt; test ! -w app.txt", review="/review is not needed again.")
    await site.start()
    await site.pull("draft", draft=True)
    site.repo.comment(site.repo.open_issue("No pull request").number, "/review")
    assert await site.runs() == []
    pull = await site.pull(title="Add a feature")
    first = await site.started("review")
    await site.until(first, "succeeded")
    assert "Add a feature" in (await site.prompts(first, "review"))[0]
    site.repo.comment(pull.number, "/review please")
    await site.until(await site.started("review", 2), "succeeded")
    assert [said.body.partition("\n")[0] for said in pull.comments[::2]] == [
        "/review is not needed again."
    ] * 2
    assert len(await site.runs()) == 2  # its own comment starts nothing


async def test_repair_ci_proposes_one_repair_for_a_red_main(site):
    site.agent("repair", "echo attempt >> app.txt; echo Tried this.")
    site.agent("fix", 'case $PROMPT in *"lacks green"*) echo green >> app.txt ;; esac')
    site.ci_wants("green")
    await site.start()
    await site.repo.commit("feature", {"app.txt": "red on a person's branch"})
    assert await site.runs() == []
    broken = await site.repo.commit("main", {"app.txt": "broken\n"})
    run = await site.started("repair-ci")
    await site.until(run, "waiting", "closed")
    assert "lacks green" in (await site.prompts(run, "repair"))[0]
    assert site.repo.branches["main"] == broken
    await site.repo.commit("main", {"other.txt": "still red"})
    await site.github.settled()
    [pull] = site.repo.pulls
    await site.repo.merge(pull)
    await site.until(run, "succeeded")
    assert await site.repo.read("main", "app.txt") == "broken\nattempt\ngreen"
    assert len(await site.runs("repair-ci")) == 1


async def test_repair_ci_ends_when_ci_stays_red_and_then_pauses_across_a_restart(site):
    site.agent("repair", "echo attempt >> app.txt")
    site.agent("fix", "echo again >> app.txt")
    site.ci_wants("green")
    await site.start()
    for count in (1, 2, 3):
        await site.repo.commit("main", {"app.txt": f"broken {count}\n"})
        await site.until(await site.started("repair-ci", count), "failed")
        site.agent("fix")  # from now on it finds nothing to change
    assert [(await site.repo.read(pull.sha, "app.txt")).count("again") for pull in site.repo.pulls] == [
        3,
        0,
        0,
    ]
    assert all("stopped trying" in pull.comments[0].body for pull in site.repo.pulls)
    site.daemon.kill()
    await site.start()
    await site.repo.commit("main", {"app.txt": "broken 4\n"})
    assert len(await site.runs("repair-ci")) == 3
    [event] = (await site.get("/api/events?type=workflow_run.completed&limit=1"))["events"]
    assert "paused" in event["effects"][0]["reason"]


async def test_a_fix_comment_is_carried_out_and_answered(site):
    site.agent("fix", "echo green > app.txt; echo Made it green.")
    site.ci_wants("green")
    pull = await site.pull(title="Mine")
    await site.start()
    site.repo.comment(pull.number, "/fix the colour")
    run = await site.started("fix-comment")
    assert (await site.until(run, "succeeded"))["steps"]["ci"]["outcome"] == "success"
    [prompt] = await site.prompts(run, "fix")
    assert "/fix the colour" in prompt and "lacks green" in prompt
    assert (pull.title, await site.repo.read(pull.sha, "app.txt")) == ("Mine", "green")
    assert pull.comments[1].body.startswith(f"Made it green.\n\nPushed {pull.sha}.")

    site.agent("fix", "echo Which one?")
    site.repo.comment(pull.number, "/fix the other thing")
    await site.until(await site.started("fix-comment", 2), "succeeded")
    assert pull.comments[3].body.startswith("Which one?\n\nNothing was changed.")


async def test_the_schedule_keeps_one_dependency_update_open(site):
    text = site.workflow("update-dependencies").read_text()
    text = re.sub(r"(?m)^# (?=on:|  - )", "", text).replace("OWNER/NAME", "acme/app")
    site.workflow("update-dependencies").write_text(text.replace("0 3 * * *", '"* * * * * *"'))
    site.agent("update", "echo green 2.0 > app.txt; echo green 1.0 to 2.0")
    site.ci_wants("green")
    await site.start()
    run = await site.started("update-dependencies")
    await site.until(run, "waiting", "closed")
    [pull] = site.repo.pulls
    assert (pull.title, pull.body.strip()) == ("Update dependencies", "green 1.0 to 2.0")
    await site.repo.merge(pull)
    await site.until(run, "succeeded")
    later = await site.until(await site.started("update-dependencies", 2), "succeeded")
    assert (later["steps"]["pr"]["outcome"], site.repo.pulls) == ("no_changes", [pull])


async def test_a_pair_works_until_the_reviewer_approves(site):
    site.agent(
        "work.coder",
        'case $PROMPT in *"Needs polish"*) echo polish ;; *) echo draft ;; esac | tee -a app.txt',
    )
    site.agent(
        "work.reviewer",
        "grep -q polish app.txt && ok=true || { ok=false; echo Needs polish; }\n"
        """echo '{"approved": '$ok'}' > $ROUSE_OUTPUT""",
    )
    await site.start()
    shown = await site.until(await site.run("pair", repo="acme/app", task="Tidy up"), "succeeded")
    assert [turn["agent"] for turn in shown["state"]["transcript"]] == ["coder", "reviewer"] * 2
    [pull] = site.repo.pulls
    assert (pull.body.strip(), shown["output"]) == ("Tidy up\n\npolish", f"{site.repo.web}/pull/1")
    assert await site.repo.read(pull.sha, "app.txt") == "start\ndraft\npolish"


async def test_a_sweep_opens_a_pull_request_in_each_repository_that_needs_one(site):
    done = await site.github.create_repo("acme/done", {"app.txt": "new\n"})
    other = await site.github.create_repo("acme/other", {"app.txt": "old\n"})
    site.agent("work.coder", "echo new > app.txt")
    site.agent("work.reviewer", approved=True)
    await site.start()
    run = await site.run("sweep", repos=[site.repo.name, done.name, other.name], task="Renew it")
    output = (await site.until(run, "succeeded"))["output"]
    assert output == [f"{site.repo.web}/pull/1", None, f"{other.web}/pull/1"]
    assert await other.read(other.pulls[0].sha, "app.txt") == "new"


@pytest.fixture
async def chat(site):
    """What a chat server on loopback was sent."""
    program("curl")
    posts = asyncio.Queue()

    async def take(request):
        posts.put_nowait(await request.json())
        return web.Response(text="ok")

    app = web.Application()
    app.router.add_post("/hooks/a-secret-path", take)
    async with TestServer(app) as server:
        (site.daemon.folder / "secrets/chat").write_text(f"{server.make_url('/hooks/a-secret-path')}\n")
        yield posts


ASKING = """
    title: "${{ state.title }}"
    state: {title: {input: string}}
    steps:
      approve: {wait: {approval: Go on?}, timeout: 1h}
      crash: {needs: [approve], run: "echo private output >&2; exit 3"}
"""


async def test_notify_posts_approvals_and_failures_as_plain_text(site, chat):
    site.daemon.define(ASKING)
    await site.start()
    run = await site.run("flow", title='<!channel> @all [a](b) & "é" \\ $(echo ran)')
    title = '&lt;!channel&gt; @\u200ball [a] (b) &amp; "é" \\ $(echo ran)'
    link = f"{site.daemon.url}/runs/{run}"
    asked = await asyncio.wait_for(chat.get(), 30)
    assert asked == {
        "text": f"{title} needs approval: Go on?\n{link}",
        "mrkdwn": False,
        "unfurl_links": False,
    }
    await site.approve(run)
    failed = (await asyncio.wait_for(chat.get(), 30))["text"]
    assert failed.startswith(f"{title} failed: ") and failed.endswith(link)
    assert "crash" in failed and "private output" not in failed
    last = await site.started("notify", 2)
    await site.until(last, "succeeded")
    assert "a-secret-path" not in f"{await site.get(f'/api/runs/{last}/log')} {site.daemon.logged()}"


async def test_notify_does_no_harm_without_its_secret(site):
    site.daemon.define("steps: {crash: {run: exit 1}}")
    await site.start()
    await site.run("flow")
    shown = await site.until(await site.started("notify"), "succeeded")
    assert shown["state"]["text"].startswith("flow failed: ")
    assert shown["steps"]["post"]["result"]["summary"].startswith("Nothing was posted")


async def test_notify_tells_of_a_paused_trigger(site, chat):
    site.daemon.define("on: [{event: {source: github, type: issues.opened}}]\nsteps: {stop: {next: fail}}")
    await site.start()
    for _ in range(3):
        site.repo.open_issue("Bug")
    posts = [(await asyncio.wait_for(chat.get(), 30))["text"] for _ in range(4)]
    assert any(text.startswith("A trigger of flow is paused: 3 runs in a row failed") for text in posts)
