import hmac
import json
import tracemalloc
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.core import limits
from rouse.core.errors import Invalid
from rouse.core.values import encode
from rouse.github import payload as payload_module
from rouse.github.catalog import KNOWN_TYPES
from rouse.github.trust import marker
from rouse.github.verdict import decode_fact
from rouse.github.webhooks import read_delivery, signature_matches
from rouse.rehearsal.standin import BOT, MAINTAINER, STRANGER
from tests.support import openapi
from tests.support.github import read
from tests.support.parts import github_payloads

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
SHA = "ec26c3e57ca3a959ca5aad62de7213c562f8c821"
REPO = {"id": 1, "full_name": "acme/app"}


async def last_event(github, trusted=()):
    await github.settled()
    sent = github.hook.sent[-1]
    return read(sent.event, sent.payload, trusted).event


def test_only_the_right_sha256_signature_matches():
    # The example in GitHub's "Validating webhook deliveries".
    secret, body = "It's a Secret to Everybody", b"Hello, World!"
    header = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert signature_matches(secret, body, header)
    assert not signature_matches(secret, body + b" ", header)
    for wrong in (
        None,
        "",
        "sha256=é",
        header[:-1],
        "sha1=" + hmac.digest(secret.encode(), body, "sha1").hex(),
    ):
        assert not signature_matches(secret, body, wrong)
    assert not signature_matches("", body, "sha256=" + hmac.digest(b"", body, "sha256").hex())


def test_every_real_payload_reads_the_same_as_json_and_as_a_form():
    paths = sorted(github_payloads().glob("*/*.json"))
    assert len(paths) > 200
    for path in paths:
        body = path.read_bytes()
        delivery = read_delivery(path.parent.name, "guid", body, JSON, ())
        assert delivery.event.type in KNOWN_TYPES or path.parent.name == "repository_dispatch", path
        form = b"payload=" + quote_plus(body).encode()
        assert read_delivery(path.parent.name, "guid", form, FORM, ()) == delivery, path


def test_subjects_go_from_the_pull_request_to_the_repository():
    body = (github_payloads() / "check_suite/completed.payload.json").read_bytes()
    delivery = read_delivery("check_suite", "3804004623172239366", body, JSON, ())
    repo = "Codertocat/Hello-World"
    assert (delivery.repo, delivery.repo_id) == (repo, 186853002)
    assert (delivery.event.id, delivery.event.type) == ("3804004623172239366", "check_suite.completed")
    assert delivery.event.subjects == (f"{repo}#2", f"{repo}@{SHA}", f"{repo}:changes", repo)
    assert delivery.event.data.items() >= {"number": 2, "conclusion": "success", "trusted": True}.items()


def test_known_types_are_those_that_github_describes():
    document = openapi.description(openapi.WEBHOOKS)
    described = set()
    for webhook in document["webhooks"].values():
        event = webhook["post"]["operationId"].partition("/")[0].replace("-", "_")
        schema = openapi.resolve(document, webhook["post"]["requestBody"]["content"][JSON]["schema"])
        forms = schema.get("oneOf", [schema])
        actions = [a for form in forms for a in form.get("properties", {}).get("action", {}).get("enum", [])]
        described |= {f"{event}.{action}" for action in actions} or {event}
    assert described == KNOWN_TYPES


KEYS = st.sampled_from(payload_module._READ.split())
ODD = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from([SHA, "acme/app", "completed", "0001-01-01T00:00:00+23:00", '"\\\x01😀' * 3000]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def samples():
    kinds = "check_run check_suite workflow_run workflow_job status push pull_request issue_comment release"
    return {kind: min((github_payloads() / kind).glob("*.json")).read_bytes() for kind in kinds.split()}


@given(st.data())
def test_any_field_may_be_missing_or_odd(samples, data):
    kind = data.draw(st.sampled_from(sorted(samples)))
    payload = payload_module.read_payload(samples[kind], JSON)
    for _ in range(6):
        place = payload
        while place and isinstance(place.get(key := data.draw(st.sampled_from(sorted(place)))), dict):
            if data.draw(st.integers(0, 3)) == 3:
                break
            place = place[key]
        place[key] = data.draw(ODD)
        if data.draw(st.booleans()):
            del place[key]
        if not payload:
            break
    delivery = read(kind, payload)
    assert len(encode(delivery.event.data)) < limits.EVENT_DATA
    assert None not in delivery.event.data.values()
    assert [decode_fact(encode(fact)) for fact in delivery.facts(5)] == delivery.facts(5)


@pytest.mark.parametrize("kind", ["check_run", "deployment", "pull_request", "push", "release", "new_kind"])
def test_data_stays_small_when_every_field_is_huge(kind):
    huge = '"\\😀\x01' * 5000
    leaves = dict.fromkeys(
        ["name", "ref", "head_branch", "environment", "tag_name", "login", "html_url"], huge
    )
    inner = leaves | {"head": leaves, "check_suite": leaves}
    payload = dict.fromkeys((kind, "label", "sender"), inner) | {"repository": REPO, "ref": huge}
    assert len(encode(read(kind, payload).event.data)) < limits.EVENT_DATA
    assert read(kind, {}).event.data["trusted"] is False


@pytest.mark.parametrize(
    ("kind", "guid", "body", "content_type", "cause"),
    [
        ("", "g", b"{}", JSON, "X-GitHub-Event"),
        ("push", "", b"{}", JSON, "X-GitHub-Delivery"),
        ("push", "g", b"[]", JSON, "not a JSON object"),
        ("push", "g", b'{"ref": "\xff"}', JSON, "not a JSON object"),
        pytest.param("push", "g", b'{"head":' * 200_000, JSON, "not a JSON object", id="deep"),
        ("push", "g", b"{}", FORM, "application/json"),
    ],
)
def test_a_malformed_delivery_is_refused_with_its_cause(kind, guid, body, content_type, cause):
    with pytest.raises(Invalid, match=cause):
        read_delivery(kind, guid, body, content_type, ())


def test_the_commits_of_a_huge_push_are_never_built():
    commit = {"id": SHA, "message": "x" * 50, "added": ["a", "b"]}
    body = encode({"ref": "refs/heads/main", "after": SHA, "commits": [commit] * 190_000, "repository": REPO})
    tracemalloc.start()
    event = read_delivery("push", "guid", body, JSON, ()).event
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert event.subjects == (f"acme/app@{SHA}", "acme/app:main", "acme/app")
    assert peak < len(body) / 100


def test_only_this_repositorys_pull_requests_are_subjects():
    def pull(number, base):
        return {"number": number, "base": {"repo": {"id": base}}, "head": {"repo": {"id": 1}}}

    suite = {
        "head_sha": SHA,
        "head_branch": "fix",
        "pull_requests": [None, pull(3, 9), pull(4, 1), pull(5, 1)],
    }
    event = read("check_suite", {"check_suite": suite, "repository": REPO}).event
    assert event.subjects[:3] == ("acme/app#4", "acme/app#5", f"acme/app@{SHA}")


def test_a_large_comment_id_survives():
    event = read("issue_comment", {"comment": {"id": 3804004623172239366}}).event
    assert json.loads(encode(event.data))["comment_id"] == 3804004623172239366


@pytest.mark.parametrize(
    ("author", "labeller", "trusted"),
    [
        (STRANGER, "triager", True),
        (STRANGER, STRANGER, False),  # an issue form did it
        (MAINTAINER, MAINTAINER, True),
        (MAINTAINER, "labeler[bot]", False),
        (STRANGER, "listed[bot]", True),
    ],
)
async def test_whose_label_is_trusted(github, repo, author, labeller, trusted):
    repo.label(repo.open_issue("Bug", by=author).number, "agent", by=labeller)
    event = await last_event(github, ["Listed[bot]"])
    assert (event.type, event.data["label"], event.data["trusted"]) == ("issues.labeled", "agent", trusted)


@pytest.mark.parametrize(("by", "trusted"), [(MAINTAINER, True), (STRANGER, False), ("friend", True)])
async def test_whose_comment_or_review_is_trusted(github, repo, by, trusted):
    await repo.commit("fix", {"a": "1"})
    pull = await repo.open_pull("fix")
    repo.comment(pull.number, " /fix the tests", by=by)
    data = (await last_event(github, ["friend"])).data
    assert (data["command"], data["trusted"]) == ("/fix", trusted)
    repo.review(pull, "/usr/bin is a path", "APPROVED", by=by)
    data = (await last_event(github, ["friend"])).data
    assert (data.get("command"), data["state"], data["trusted"]) == (None, "approved", trusted)


async def test_a_forks_ci_is_untrusted_and_names_no_branch_of_the_repository(github, repo):
    fork = await github.fork(repo)
    await fork.commit("main", {"a": "1"}, by=STRANGER)
    repo.ci = lambda sha: {"test": "failure"}
    await repo.open_pull("main", source=fork, by=STRANGER)
    await github.settled()
    kinds = ("check_run", "check_suite", "workflow_run")
    events = [read(s.event, s.payload, [MAINTAINER]).event for s in github.hook.sent if s.event in kinds]
    assert len(events) == 5
    for event in events:
        assert (event.data["fork"], event.data["trusted"]) == (True, False)
        assert "acme/app:main" not in event.subjects


async def test_a_workflow_that_anyone_can_start_is_untrusted(github, repo):
    suite = repo.run_ci(repo.branches["main"], {"test": "failure"})
    assert (await last_event(github)).data["trusted"]
    suite.trigger = "issue_comment"
    repo.finish_suite(suite, "failure")
    assert not (await last_event(github)).data["trusted"]


async def test_rouses_own_comment_is_marked_and_a_reply_that_quotes_it_is_not(github, repo):
    number = repo.open_issue("Bug").number
    repo.comment(number, "/fix" + marker("key"), by=BOT)
    assert (await last_event(github)).data["own"] is True
    repo.comment(number, "/fix\n> Done." + marker("key").replace("\n", "\n> "))
    assert "own" not in (await last_event(github)).data


async def test_no_title_or_body_reaches_an_event(github, repo):
    await repo.commit("fix", {"a": "1"})
    pull = await repo.open_pull("fix", "$(MARKER)", "`MARKER`")
    repo.comment(pull.number, "MARKER")
    repo.review(pull, "MARKER")
    await github.settled()
    assert all(b"MARKER" not in encode(read(sent.event, sent.payload)) for sent in github.hook.sent)


@pytest.mark.parametrize(("branch", "trusted"), [("main", False), ("topic", True)])
async def test_ci_of_a_pull_request_from_the_default_branch_is_untrusted(github, repo, branch, trusted):
    suite = repo.start_suite(repo.branches["main"], branch=branch)
    suite.trigger = "pull_request"
    repo.finish_suite(suite, "failure")
    assert (await last_event(github)).data["trusted"] is trusted
