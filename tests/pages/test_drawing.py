import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rouse.authoring.compiler import compile_definition
from rouse.core.workflow import Definition, Step, Workflow
from rouse.web.pages.graph import WIDTH, lay_out
from rouse.web.pages.text import excerpt, github_site, linked, subject_address
from tests.support.parts import ROOT


def test_the_route_that_goes_back_is_the_loop():
    text = (ROOT / "tests/authoring/fix-issue.yaml").read_text()
    graph = lay_out(compile_definition(Definition("yaml", text, "fix-issue.yaml")).workflow)
    assert {(edge.source, edge.target): edge.kind for edge in graph.edges if edge.kind != "need"} == {
        ("ci", "logs"): "route",
        ("logs", "fix"): "route",
        ("review", "fix"): "route",
        ("fix", "pr"): "loop",
    }
    assert {node.name for node in graph.nodes if node.column} == {"logs", "fix"}
    assert graph.width < 390  # a phone


@st.composite
def workflows(draw):
    names = [f"s{n}" for n in range(draw(st.integers(1, 12)))]
    steps = {}
    for index, name in enumerate(names):
        needs = draw(st.lists(st.sampled_from(names[:index]), unique=True, max_size=3)) if index else []
        targets = st.sampled_from([*names, "end", "fail", "continue"])
        catch = draw(st.dictionaries(st.sampled_from(["failure", "timeout"]), targets))
        steps[name] = Step(name=name, needs=tuple(needs), catch=catch)
    return Workflow(name="drawn", steps=steps, start=("s0",))


@given(workflows())
def test_no_edge_passes_through_a_step(workflow):
    graph = lay_out(workflow)
    assert len({(node.x, node.y) for node in graph.nodes}) == len(graph.nodes)
    for edge in graph.edges:
        points = list(itertools.batched(map(int, re.findall(r"-?\d+", edge.path)), 2, strict=True))
        assert all(0 <= x <= graph.width and 0 <= y <= graph.height for x, y in points)
        for (a, b), node in itertools.product(itertools.pairwise(points), graph.nodes):
            (left, right), (top, bottom) = sorted((a[0], b[0])), sorted((a[1], b[1]))
            assert (
                right <= node.x or left >= node.x + WIDTH or bottom <= node.y or top >= node.y + node.height
            )


@pytest.mark.parametrize(
    ("subject", "source", "address"),
    [
        ("acme/shop#12", "github", "https://github.com/acme/shop/issues/12"),
        ("acme/shop@abc", "github", "https://github.com/acme/shop/commit/abc"),
        ('acme/shop:a/"b', "github", "https://github.com/acme/shop/tree/a/%22b"),
        ("acme/shop#12", "ci", None),
        ("https://example.org/a", "ci", "https://example.org/a"),
        ("javascript://example.org/%0Aalert(1)", "ci", None),
    ],
)
def test_where_a_subject_leads(subject, source, address):
    assert subject_address(subject, source, github_site("https://api.github.com")) == address


def test_only_web_addresses_become_links():
    assert linked("<b> data:x http://a.test/?x=1&y=2?") == (
        '&lt;b&gt; data:x <a href="http://a.test/?x=1&amp;y=2">http://a.test/?x=1&amp;y=2</a>?'
    )


def test_an_excerpt_says_when_it_is_not_all():
    assert excerpt({"a": [1, None]}) == ('{"a": [1, null]}', False)
    for value in ("x" * 9999, list(range(9999)), {"k" * 9999: 1}, [[[["y" * 99] * 99]] * 99]):
        text, cut = excerpt(value, 500)
        assert cut and len(text) < 1500
