"""The stand-in and the client are both held to GitHub's descriptions, so they can't share a mistake."""

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from rouse.github.catchup import Hook, fetch_delivery, hook_of, missed_deliveries
from rouse.github.survey import survey
from rouse.github.webhooks import read_delivery, signature_matches
from rouse.rehearsal.standin.hooks import HOOK_ID
from rouse.rehearsal.standin.rest import ROUTES
from tests.support import openapi


async def do_everything(desk, github, repo):
    async def act(name, **arguments):
        report = await desk.act(name, **arguments)
        assert report.outcome == "success", report
        return report.result

    repo.ci = lambda sha: {"test": "failure"}
    repo.label(repo.open_issue("Bug").number, "agent")
    await act("issue", number=1)
    await act("label", number=1, add="doing", remove="agent")
    await desk.work("echo 1 > a")
    first = await act("pull-request", title="Fix", body="Why")
    await desk.work("echo 2 > a")
    sha = (await act("pull-request", title="Better"))["sha"]
    [pull] = repo.pulls
    repo.run_ci(sha, {"scan": "failure"}, app="scanner")
    repo.set_status(sha, "deploy", "success")
    repo.review(pull, "Fine", "APPROVED")
    repo.comment_on_line(pull, "a", "Why?")
    await act("label", number=2, add="doing")
    await act("comment", number=2, body="Done")
    await act("issue", number=2)
    await act("logs", sha=sha)
    github.denied = {"checks"}
    await survey(desk.client, "acme/app", sha=first["sha"], pull_request=2, now=0)
    await desk.act("merge", number=2, sha=first["sha"])
    await act("merge", number=2, sha=sha)
    repo.close(1)
    await github.settled()
    hook, github.page_size = Hook("acme/app", HOOK_ID), 10
    await fetch_delivery(desk.client, hook, (await missed_deliveries(desk.client, hook, 0))[0], ())


async def test_every_request_reply_and_webhook_fits_githubs_descriptions(desk, github, repo):
    openapi.description(openapi.REST)
    await do_everything(desk, github, repo)
    exchanges = [each for each in github.requests if each.route]
    served = {(each.method, each.route) for each in exchanges if each.status < 400}
    assert served == {(route.method, route.path) for route in ROUTES}
    problems = {problem for each in exchanges for problem in openapi.exchange_problems(each)}
    problems |= {
        each for sent in github.hook.sent for each in openapi.webhook_problems(sent.event, sent.payload)
    }
    assert not problems, "\n".join(sorted(problems))


def test_the_descriptions_do_catch_mistakes():
    assert openapi.webhook_problems("issues", {"action": "labeled"})


async def test_webhooks_are_signed_and_can_be_dropped(github, repo):
    arrived = []

    async def receive(request):
        body, headers = await request.read(), request.headers
        assert signature_matches(github.hook.secret, body, headers["X-Hub-Signature-256"])
        kind, guid = headers["X-GitHub-Event"], headers["X-GitHub-Delivery"]
        delivery = read_delivery(kind, guid, body, request.content_type, ())
        arrived.append((delivery.event.type, hook_of(headers, delivery)))
        return web.Response(status=202)

    async with RawTestServer(receive) as server:
        github.hook.url = str(server.make_url("/"))
        repo.open_issue("Bug")
        github.hook.dropping = True
        repo.close(1)
        await github.settled()
    assert arrived == [("issues.opened", Hook("acme/app", HOOK_ID))]
    assert [sent.status for sent in github.hook.sent[-2:]] == [202, 0]
