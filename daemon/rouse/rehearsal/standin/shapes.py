"""The stand-in's JSON: every field that GitHub's OpenAPI descriptions require. Tests hold it to them."""

import zlib

from rouse.core.values import Json
from rouse.rehearsal.standin.model import (
    BOT,
    MAINTAINER,
    Check,
    Issue,
    Place,
    Pull,
    Remark,
    Status,
    Suite,
    Thing,
)

type Object = dict[str, Json]

_USER_LINKS = (
    "avatar events followers following gists html organizations received_events repos starred subscriptions"
)
_REPO_LINKS = """
    archive assignees blobs branches collaborators comments commits compare contents contributors
    deployments downloads events forks git_commits git_refs git_tags git hooks issue_comment issue_events
    issues keys labels languages merges milestones notifications pulls releases ssh stargazers statuses
    subscribers subscription svn tags teams trees
"""
_REPO_COUNTS = """
    forks forks_count network_count open_issues open_issues_count size stargazers_count subscribers_count
    watchers watchers_count
"""
_REPO_FLAGS = "archived disabled has_discussions has_downloads has_pages has_projects has_wiki private"
_PULL_LINKS = "comments commits html issue review_comment review_comments self statuses"
_REACTIONS = "total_count +1 -1 laugh confused heart hooray eyes rocket"


def _each(names: str, value: Json) -> Object:
    return dict.fromkeys(names.split(), value)


def _links(url: str, names: str) -> Object:
    return {"url": url} | {f"{name}_url": f"{url}/{name}" for name in names.split()}


def _ids(number: int) -> Object:
    return {"id": number, "node_id": f"N_{number}"}


def _named(name: str) -> Object:
    return _ids(zlib.crc32(name.encode()) + 1)


def _thing(thing: Thing) -> Object:
    return _ids(thing.id) | {"created_at": thing.created, "updated_at": thing.updated}


def _progress(conclusion: str | None) -> Object:
    return {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}


def user(place: Place, login: str) -> Object:
    kind = "Bot" if login.endswith("[bot]") else "User"
    links = _links(f"{place.site}/api/v3/users/{login}", _USER_LINKS)
    return _named(login) | links | {"login": login, "type": kind, "gravatar_id": "", "site_admin": False}


def _written(place: Place, item: Issue | Remark, url: str) -> Object:
    return _thing(item) | {
        "url": url,
        "user": user(place, item.by),
        "body": item.body,
        "author_association": "MEMBER" if item.by in (MAINTAINER, BOT) else "NONE",
        "reactions": _each(_REACTIONS, 0) | {"url": f"{url}/reactions"},
        "performed_via_github_app": None,
    }


def repository(place: Place) -> Object:
    owner, _, name = place.name.partition("/")
    return {
        **_thing(place),
        **_links(place.api, _REPO_LINKS),
        **_each(_REPO_COUNTS, 0),
        **_each(_REPO_FLAGS, False),
        **_each("description homepage language license mirror_url", None),
        "name": name,
        "full_name": place.name,
        "owner": user(place, owner),
        "html_url": place.web,
        "clone_url": f"{place.web}.git",
        "fork": place.fork,
        "default_branch": place.default_branch,
        "pushed_at": place.updated,
        "has_issues": True,
        "topics": [],
        "visibility": "public",
        "allow_merge_commit": "merge" in place.merge_methods,
        "allow_squash_merge": "squash" in place.merge_methods,
        "allow_rebase_merge": "rebase" in place.merge_methods,
    }


def label(place: Place, name: str) -> Object:
    return {
        **_named(name),
        **_each("archived_at archived_by", None),
        "url": f"{place.api}/labels",
        "name": name,
        "color": "ededed",
        "default": False,
        "description": "",
    }


def _page(place: Place, item: Issue) -> str:
    return f"{place.web}/{'pull' if isinstance(item, Pull) else 'issues'}/{item.number}"


def _thread(place: Place, item: Issue) -> Object:
    url = f"{place.api}/issues/{item.number}"
    return {
        **_written(place, item, url),
        **_links(url, "comments events labels repository"),
        **_each("assignee milestone active_lock_reason", None),
        "html_url": _page(place, item),
        "number": item.number,
        "title": item.title,
        "state": item.state,
        "closed_at": item.updated if item.state == "closed" else None,
        "locked": False,
        "assignees": [],
        "labels": [label(place, name) for name in item.labels],
        "comments": len(item.comments),
    }


def issue(place: Place, item: Issue) -> Object:
    links = _links(f"{place.api}/pulls/{item.number}", "html diff patch")
    return _thread(place, item) | ({"pull_request": links} if isinstance(item, Pull) else {})


def _end(place: Place, branch: str, sha: str) -> Object:
    owner = place.name.partition("/")[0]
    repo = repository(place)
    return {"label": f"{owner}:{branch}", "ref": branch, "sha": sha, "repo": repo, "user": repo["owner"]}


def pull(place: Place, item: Pull, base_sha: str) -> Object:
    url = f"{place.api}/pulls/{item.number}"
    return {
        **_thread(place, item),
        **_links(url, "commits diff issue patch review_comment review_comments statuses"),
        **_each("additions deletions changed_files commits review_comments", 0),
        **_each("requested_reviewers requested_teams", []),
        "_links": _each(_PULL_LINKS, {"href": url}),
        "head": _end(item.source, item.branch, item.sha),
        "base": _end(place, item.base, base_sha),
        "draft": item.draft,
        "auto_merge": None,
        "maintainer_can_modify": item.maintainer_can_modify,
        "mergeable": item.mergeable,
        "mergeable_state": {None: "unknown", True: item.standing, False: "dirty"}[item.mergeable],
        "merged": item.merge_commit is not None,
        "merged_at": item.merge_commit and item.updated,
        "merged_by": item.merge_commit and user(place, BOT),
        "merge_commit_sha": item.merge_commit,
    }


def remark(place: Place, item: Issue, said: Remark) -> Object:
    url = f"{place.api}/issues/comments/{said.id}"
    shape = _written(place, said, url) | {
        "html_url": f"{_page(place, item)}#issuecomment-{said.id}",
        "issue_url": f"{place.api}/issues/{item.number}",
    }
    if isinstance(item, Pull) and (said.state or said.path):
        shape |= {"pull_request_url": f"{place.api}/pulls/{item.number}", "commit_id": item.sha}
        shape |= {"_links": _each("self html pull_request", {"href": url})}
        if said.state:
            return shape | {"state": said.state, "submitted_at": said.created}
        shape |= {"path": said.path, "line": 1, "diff_hunk": "", "original_commit_id": item.sha}
        shape |= {"pull_request_review_id": None}
    return shape


def _app(place: Place, slug: str) -> Object:
    return {
        **_thing(place),
        **_named(slug),
        **_each("external_url html_url", f"{place.site}/apps/{slug}"),
        **_each("slug name description", slug),
        "owner": user(place, "github"),
        "permissions": {},
        "events": [],
    }


def head_commit(place: Place, sha: str) -> Object:
    people = _each("author committer", {"name": MAINTAINER, "email": "maintainer@example.org"})
    return people | {"id": sha, "tree_id": sha, "message": "", "timestamp": place.created}


def commit(place: Place, sha: str) -> Object:
    url = f"{place.api}/commits/{sha}"
    person = {"name": MAINTAINER, "email": "maintainer@example.org", "date": place.created}
    inner = {"url": url, "message": "", "comment_count": 0, "tree": {"sha": sha, "url": url}}
    inner |= _each("author committer", person)
    inner["verification"] = _each("payload signature verified_at", None) | {
        "verified": False,
        "reason": "unsigned",
    }
    shape = {"sha": sha, "node_id": sha, "commit": inner, "parents": []}
    return _links(url, "html comments") | _each("author committer", None) | shape


def comparison(place: Place, base: str, ahead: int, behind: int) -> Object:
    status = [["identical", "behind"], ["ahead", "diverged"]][ahead > 0][behind > 0]
    return {
        **_links(f"{place.api}/compare", "html permalink diff patch"),
        **_each("base_commit merge_base_commit", commit(place, base)),
        "status": status,
        "ahead_by": ahead,
        "behind_by": behind,
        "total_commits": ahead,
        "commits": [],
    }


def _pull_link(place: Place, item: Pull) -> Object:
    repo = {"id": place.id, "url": place.api, "name": place.name.partition("/")[2]}
    ends = {"head": item.branch, "base": item.base}
    return {"id": item.id, "number": item.number, "url": f"{place.api}/pulls/{item.number}"} | {
        end: {"ref": branch, "sha": item.sha, "repo": repo} for end, branch in ends.items()
    }


def check_suite(place: Place, suite: Suite, pulls: list[Pull]) -> Object:
    return {
        **_thing(suite),
        **_progress(suite.conclusion),
        **_links(f"{place.api}/check-suites/{suite.id}", "check_runs"),
        **_each("head_sha before after", suite.sha),
        "head_branch": suite.branch if suite.source is place else None,
        "head_commit": head_commit(place, suite.sha),
        "pull_requests": [_pull_link(place, item) for item in pulls],
        "app": _app(place, suite.app),
        "latest_check_runs_count": 0,
    }


def _check(place: Place, check: Check) -> Object:
    return {
        **_ids(check.id),
        **_progress(check.conclusion),
        "name": check.name,
        "head_sha": check.suite.sha,
        "html_url": f"{place.web}/runs/{check.id}",
        "started_at": check.created,
        "completed_at": check.conclusion and check.updated,
    }


def check_run(place: Place, check: Check, pulls: list[Pull]) -> Object:
    url = f"{place.api}/check-runs/{check.id}"
    suite = check_suite(place, check.suite, pulls)
    summary = None if check.suite.app == "github-actions" else check.log
    output = {"title": None, "summary": summary, "text": None, "annotations_count": 0, "annotations_url": url}
    return {
        **_check(place, check),
        **_links(url, "details"),
        "external_id": "",
        "output": output,
        "check_suite": suite,
        **{key: suite[key] for key in ("app", "pull_requests")},
    }


def job(place: Place, check: Check) -> Object:
    return {
        **_check(place, check),
        **_links(f"{place.api}/actions/jobs/{check.id}", "run check_run"),
        **_each("runner_id runner_name runner_group_id runner_group_name", None),
        "run_id": check.suite.id,
        "workflow_name": check.suite.name,
        "head_branch": check.suite.branch,
        "created_at": check.created,
        "labels": [],
    }


def workflow(place: Place, suite: Suite) -> Object:
    return {
        **_thing(place),
        **_named(suite.name),
        **_links(f"{place.api}/actions/workflows/1", "badge html"),
        "name": suite.name,
        "path": f".github/workflows/{suite.name.lower()}.yml",
        "state": "active",
    }


def workflow_run(place: Place, suite: Suite, pulls: list[Pull]) -> Object:
    links = "html jobs logs check_suite cancel rerun artifacts workflow previous_attempt"
    definition = workflow(place, suite)
    return {
        **_thing(suite),
        **_progress(suite.conclusion),
        **_links(f"{place.api}/actions/runs/{suite.id}", links),
        **_each("actor triggering_actor", user(place, MAINTAINER)),
        **_each("name display_title", suite.name),
        "workflow_id": definition["id"],
        "path": definition["path"],
        "event": suite.trigger,
        "check_suite_id": suite.id,
        "check_suite_node_id": f"N_{suite.id}",
        "run_number": suite.id,
        "run_attempt": suite.attempt,
        "run_started_at": suite.started,
        "head_sha": suite.sha,
        "head_branch": suite.branch,
        "head_commit": head_commit(place, suite.sha),
        "repository": repository(place),
        "head_repository": repository(suite.source),
        "pull_requests": [_pull_link(place, item) for item in pulls],
    }


def status(place: Place, item: Status) -> Object:
    return {
        **_thing(item),
        **_links(f"{place.api}/statuses/{item.sha}", "target avatar"),
        "context": item.context,
        "state": item.state,
        "description": None,
    }
