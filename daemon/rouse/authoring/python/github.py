"""The built-in actions. `repo` defaults to the workspace's."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from rouse.authoring.python.outline import Outline
from rouse.authoring.python.results import Comment, Issue, Logs, Merged, PullRequest
from rouse.authoring.python.state import State
from rouse.authoring.python.steps import Acting, Loader, Node, Text, Value, configure, nothing, viewed


class Calling[S](Acting[S], total=False):
    repo: Text[S]


class GitHub[S: State]:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline

    def issue(
        self,
        name: str,
        *,
        number: Value[S, int],
        comment_id: Value[S, int | None] = None,
        **options: Unpack[Calling[S]],
    ) -> Node[S, Issue]:
        """Reads an issue, or one of its comments."""
        return self._uses(name, "issue", viewed(Issue), options, number=number, comment_id=comment_id)

    def pull_request(
        self,
        name: str,
        *,
        title: Text[S],
        body: Text[S] | None = None,
        draft: Value[S, bool] | None = None,
        **options: Unpack[Calling[S]],
    ) -> Node[S, PullRequest]:
        """Pushes the workspace, and opens or updates its pull request."""
        return self._uses(
            name, "pull-request", viewed(PullRequest), options, title=title, body=body, draft=draft
        )

    def logs(self, name: str, *, sha: Text[S], **options: Unpack[Calling[S]]) -> Node[S, Logs]:
        """Reads the logs of a commit's failed checks."""
        return self._uses(name, "logs", viewed(Logs), options, sha=sha)

    def comment(
        self, name: str, *, number: Value[S, int], body: Text[S], **options: Unpack[Calling[S]]
    ) -> Node[S, Comment]:
        return self._uses(name, "comment", viewed(Comment), options, number=number, body=body)

    def label(
        self,
        name: str,
        *,
        number: Value[S, int],
        add: Value[S, Sequence[str]] | None = None,
        remove: Value[S, Sequence[str]] | None = None,
        **options: Unpack[Calling[S]],
    ) -> Node[S, None]:
        return self._uses(name, "label", nothing, options, number=number, add=add, remove=remove)

    def merge(
        self,
        name: str,
        *,
        number: Value[S, int],
        sha: Text[S],
        method: Value[S, Literal["merge", "squash", "rebase"]] | None = None,
        **options: Unpack[Calling[S]],
    ) -> Node[S, Merged]:
        """Merges a pull request, if its head is still `sha`."""
        return self._uses(name, "merge", viewed(Merged), options, number=number, sha=sha, method=method)

    def _uses[R](
        self, name: str, action: str, load: Loader[R], options: Mapping[str, Any], **arguments: Any
    ) -> Node[S, R]:
        outline, path, options = self._outline, ("steps", name), dict(options)
        step: Node[S, R] = Node(outline, path, load)
        outline.options(path, uses=f"github/{action}")
        outline.values((*path, "with"), repo=options.pop("repo", None), **arguments)
        configure(outline, path, options)
        return step
