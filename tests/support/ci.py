"""Small GitHub deliveries for a rig, and runs as their list shows them."""

import itertools

from rouse.core.values import encode
from rouse.github.webhooks import read_delivery
from rouse.store.runs import RunFilter

A, B = "a" * 40, "b" * 40
_ids = itertools.count(1)


def delivery(kind, by="ada", guid=None, **payload):
    about = {"repository": {"id": 1, "full_name": "Acme/App"}, "sender": {"login": by, "type": "User"}}
    return read_delivery(kind, guid or f"d{next(_ids)}", encode(payload | about), "application/json", ["ada"])


def check(name, conclusion="success", sha=A, branch="topic", id=None):
    run = {
        "id": id or next(_ids),
        "name": name,
        "head_sha": sha,
        "status": "completed" if conclusion else "in_progress",
        "conclusion": conclusion,
        "check_suite": {"head_branch": branch},
    }
    return delivery("check_run", action="completed" if conclusion else "created", check_run=run)


def pull(action="opened", sha=A, minute=0, before=None, **more):
    head = {"sha": sha, "ref": "topic", "repo": {"id": 1}}
    shape = {"number": 7, "state": "open", "head": head, "updated_at": f"2027-01-04T09:{minute:02}:00Z"}
    return delivery("pull_request", action=action, before=before, pull_request=shape | more)


def comment(body="/fix", by="ada", number=7):
    said = {"id": next(_ids), "body": body, "user": {"login": by, "type": "User"}}
    return delivery("issue_comment", by, action="created", issue={"number": number}, comment=said)


async def runs(rig, **only):
    """Oldest first."""
    return (await rig.stage.queries.runs(RunFilter(**only), None, 1000))["runs"][::-1]
