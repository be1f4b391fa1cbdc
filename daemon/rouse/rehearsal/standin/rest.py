"""The stand-in's REST endpoints: those that Rouse calls, under /repos/{owner}/{repo}."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field

from rouse.core.values import Json
from rouse.processes.git import GitFailed, git
from rouse.rehearsal.standin import shapes
from rouse.rehearsal.standin.hooks import HOOK_ID, Sent
from rouse.rehearsal.standin.model import BOT, Issue, Pull, Thing
from rouse.rehearsal.standin.repo import Repo


class Refusal(Exception):
    def __init__(self, status: int, message: str, **more: Json) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"message": message, "documentation_url": "https://docs.github.com/rest", **more}


@dataclass
class Ask:
    repo: Repo
    given: Mapping[str, str]  # from the path and the query
    body: Json

    def find[T: Thing | Sent](self, key: str, among: Iterable[T]) -> T:
        for item in among:
            if str(item.number if isinstance(item, Issue) else item.id) == self.given[key]:
                return item
        raise Refusal(404, "Not Found")

    @property
    def issue(self) -> Issue:
        return self.find("issue_number", self.repo.issues.values())

    @property
    def pull(self) -> Pull:
        return self.find("pull_number", self.repo.pulls)


@dataclass
class Listing:
    """To be paged. With `key`, the page goes into an object, beside `rest`."""

    items: list[Json]
    key: str | None = None
    rest: dict[str, Json] = field(default_factory=dict)
    by_cursor: bool = False


@dataclass
class Download:
    text: str


@dataclass
class Route:
    method: str
    path: str
    permission: str
    status: int
    answer: Callable[[Ask], Awaitable[Json]]


ROUTES: list[Route] = []


def _route(method: str, path: str, permission: str, status: int = 200) -> Callable[[Json], None]:
    return lambda answer: ROUTES.append(
        Route(method, "/repos/{owner}/{repo}" + path, permission, status, answer)
    )


@_route("GET", "", "metadata")
async def _repository(ask: Ask) -> Json:
    return shapes.repository(ask.repo)


@_route("GET", "/issues/{issue_number}", "issues")
async def _issue(ask: Ask) -> Json:
    return shapes.issue(ask.repo, ask.issue)


@_route("GET", "/issues/{issue_number}/comments", "issues")
async def _comments(ask: Ask) -> Json:
    return Listing([shapes.remark(ask.repo, ask.issue, said) for said in ask.issue.comments])


@_route("POST", "/issues/{issue_number}/comments", "issues", 201)
async def _comment(ask: Ask) -> Json:
    if len(ask.body["body"]) > 65536:
        raise _invalid("IssueComment", "Body is too long (maximum is 65536 characters)")
    return shapes.remark(ask.repo, ask.issue, ask.repo.comment(ask.issue.number, ask.body["body"], BOT))


@_route("POST", "/issues/{issue_number}/labels", "issues")
async def _label(ask: Ask) -> Json:
    for name in ask.body["labels"]:
        ask.repo.label(ask.issue.number, name, BOT)
    return [shapes.label(ask.repo, name) for name in ask.issue.labels]


@_route("DELETE", "/issues/{issue_number}/labels/{name}", "issues")
async def _unlabel(ask: Ask) -> Json:
    if ask.given["name"] not in ask.issue.labels:
        raise Refusal(404, "Label does not exist")
    ask.repo.unlabel(ask.issue.number, ask.given["name"], BOT)
    return [shapes.label(ask.repo, name) for name in ask.issue.labels]


@_route("GET", "/pulls", "pull_requests")
async def _pulls(ask: Ask) -> Json:
    state, head = ask.given.get("state", "open"), ask.given.get("head")
    pulls = [ask.repo.pull_shape(pull) for pull in reversed(ask.repo.pulls) if state in ("all", pull.state)]
    return Listing([pull for pull in pulls if not head or pull["head"]["label"].lower() == head.lower()])


def _invalid(resource: str, message: str) -> Refusal:
    return Refusal(
        422, "Validation Failed", errors=[{"resource": resource, "code": "custom", "message": message}]
    )


@_route("POST", "/pulls", "pull_requests", 201)
async def _open_pull(ask: Ask) -> Json:
    repo, head, base = ask.repo, ask.body["head"], ask.body["base"]
    for end in ("head", "base"):
        if ask.body[end] not in repo.branches:
            raise Refusal(422, "Validation Failed", errors=[{"field": end, "code": "invalid"}])
    if any((pull.source, pull.branch, pull.state) == (repo, head, "open") for pull in repo.pulls):
        raise _invalid("PullRequest", f"A pull request already exists for {head}.")
    words, draft = (ask.body["title"], ask.body.get("body", "")), ask.body.get("draft", False)
    return repo.pull_shape(await repo.open_pull(head, *words, base=base, draft=draft, by=BOT))


@_route("GET", "/pulls/{pull_number}", "pull_requests")
async def _pull(ask: Ask) -> Json:
    pull = ask.pull
    known = pull.state == "open" and not pull.computing
    pull.computing = max(pull.computing - 1, 0)
    pull.mergeable = await ask.repo.merged_tree(pull) is not None if known else None
    return ask.repo.pull_shape(pull)


@_route("PATCH", "/pulls/{pull_number}", "pull_requests")
async def _edit_pull(ask: Ask) -> Json:
    pull = ask.pull
    pull.title, pull.body = ask.body.get("title", pull.title), ask.body.get("body", pull.body)
    return ask.repo.pull_shape(pull)


@_route("GET", "/pulls/{pull_number}/reviews", "pull_requests")
async def _reviews(ask: Ask) -> Json:
    return Listing([shapes.remark(ask.repo, ask.pull, said) for said in ask.pull.reviews])


@_route("GET", "/pulls/{pull_number}/comments", "pull_requests")
async def _line_comments(ask: Ask) -> Json:
    return Listing([shapes.remark(ask.repo, ask.pull, said) for said in ask.pull.line_comments])


@_route("PUT", "/pulls/{pull_number}/merge", "contents")
async def _merge(ask: Ask) -> Json:
    pull, method = ask.pull, ask.body.get("merge_method", "merge")
    if ask.body.get("sha", pull.sha) != pull.sha:
        raise Refusal(409, "Head branch was modified. Review and try the merge again.")
    if method not in ask.repo.merge_methods:
        raise Refusal(405, f"{method.title()} commits are not allowed on this repository.")
    if pull.state != "open" or pull.draft or not (sha := await ask.repo.merge(pull, method, BOT)):
        raise Refusal(405, "Pull Request is not mergeable")
    return {"merged": True, "sha": sha, "message": "Pull Request successfully merged"}


@_route("GET", "/compare/{basehead}", "contents")
async def _compare(ask: Ask) -> Json:
    span = ask.given["basehead"]
    try:
        counts = await git(ask.repo.path, "rev-list", "--left-right", "--count", "--end-of-options", span)
    except GitFailed:
        raise Refusal(404, "Not Found") from None
    behind, ahead = map(int, counts.split())
    return shapes.comparison(ask.repo, span.partition("...")[0], ahead, behind)


@_route("GET", "/commits/{ref}/check-runs", "checks")
async def _check_runs(ask: Ask) -> Json:
    repo = ask.repo
    checks = [check for check in reversed(repo.checks) if check.suite.sha == ask.given["ref"]]
    return Listing(
        [shapes.check_run(repo, check, repo.pulls_of(check.suite)) for check in checks], "check_runs"
    )


@_route("GET", "/check-runs/{check_run_id}", "checks")
async def _check_run(ask: Ask) -> Json:
    check = ask.find("check_run_id", ask.repo.checks)
    return shapes.check_run(ask.repo, check, ask.repo.pulls_of(check.suite))


@_route("GET", "/commits/{ref}/status", "statuses")
async def _combined_status(ask: Ask) -> Json:
    repo, sha = ask.repo, ask.given["ref"]
    latest = {status.context: status for status in repo.statuses if status.sha == sha}.values()
    states = {status.state for status in latest}
    state = "failure" if states & {"failure", "error"} else "success" if states == {"success"} else "pending"
    rest = {"state": state, "sha": sha, "repository": shapes.repository(repo), "url": repo.api}
    return Listing(
        [shapes.status(repo, status) for status in latest], "statuses", rest | {"commit_url": repo.api}
    )


@_route("GET", "/actions/runs", "actions")
async def _workflow_runs(ask: Ask) -> Json:
    repo = ask.repo
    runs = [run for run in reversed(repo.suites) if run.app == "github-actions"]
    runs = [run for run in runs if run.sha == ask.given.get("head_sha", run.sha)]
    return Listing([shapes.workflow_run(repo, run, repo.pulls_of(run)) for run in runs], "workflow_runs")


@_route("GET", "/actions/runs/{run_id}/jobs", "actions")
async def _jobs(ask: Ask) -> Json:
    run = ask.find("run_id", ask.repo.suites)
    jobs = [check for check in ask.repo.checks if (check.suite, check.attempt) == (run, run.attempt)]
    return Listing([shapes.job(ask.repo, job) for job in jobs], "jobs")


@_route("GET", "/actions/jobs/{job_id}/logs", "actions", 302)
async def _log(ask: Ask) -> Json:
    if (log := ask.find("job_id", ask.repo.checks).log) is None:
        raise Refusal(410, "Gone")
    return Download(log)


def _sent(ask: Ask) -> list[Sent]:
    if ask.given["hook_id"] != str(HOOK_ID):
        raise Refusal(404, "Not Found")
    return [sent for sent in reversed(ask.repo.hook.sent) if sent.payload["repository"]["id"] == ask.repo.id]


@_route("GET", "/hooks/{hook_id}/deliveries", "webhooks")
async def _deliveries(ask: Ask) -> Json:
    return Listing([sent.summary() for sent in _sent(ask)], by_cursor=True)


@_route("GET", "/hooks/{hook_id}/deliveries/{delivery_id}", "webhooks")
async def _delivery(ask: Ask) -> Json:
    sent = ask.find("delivery_id", _sent(ask))
    request = {"headers": {"X-GitHub-Event": sent.event}, "payload": sent.payload}
    return sent.summary() | {"request": request, "response": {"headers": None, "payload": None}}
