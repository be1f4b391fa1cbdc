import re
from urllib.parse import urljoin

from tests.pages.visitor import SOURCES, Visitor
from tests.python.programs import program
from tests.support.daemon import eventually

MARKUP = "<img src=x onerror=alert(1)>\"'"


def at_the_gate(daemon, ticket, **event):
    run = daemon.run(ticket=ticket)
    daemon.emit("done", ticket, **event)
    return run


def test_the_list_puts_people_first_and_filters_and_pages(daemon, visitor):
    assert "No runs yet" in visitor.get("/").text
    asking = at_the_gate(daemon, "acme/shop#12")
    others = [daemon.run(ticket=f"t{n}") for n in range(52)][::-1]
    first = visitor.get("/?utm_source=chat")
    assert first.runs == [asking, *others[:50]]
    assert "Waiting for ci done on t51, gives up in" in first.text
    assert visitor.get(urljoin("/", first.link("Older"))).runs == [*others[50:], asking]
    assert visitor.get("/?search=ACME/shop%2312").runs == visitor.get("/?asking=1").runs == [asking]
    daemon.call("POST", f"/api/runs/{others[3]}/cancel")
    assert visitor.get("/?status=cancelled&workflow=flow").runs == [others[3]]
    assert "No run matches" in visitor.get("/?workflow=other").text


def test_a_wait_is_open_and_then_shows_what_ended_it(daemon, visitor):
    run = daemon.run(ticket="a")
    page = visitor.get(f"/runs/{run}")
    assert 'id="step-ci" open' in page.html
    assert re.search("Waits for ci done on a Listening since .* Gives up", page.text)
    daemon.emit("done", "a", id="delivery-7", data={"url": "https://ci.example.org/7"})
    page = visitor.get(f"/runs/{run}")
    assert re.search("Ended by ci done on a .* delivery-7", page.text)
    assert 'href="https://ci.example.org/7"' in page.html
    assert "Woke ci in flow" in visitor.get("/events").text


def test_approval_is_checked_and_belongs_to_its_visit(daemon, visitor):
    run = at_the_gate(daemon, "a")
    path, answer = f"/runs/{run}", {"step": "gate", "visit": "1", "do": "approve", "comment": "Fine\r\nby me"}
    good = {"value.verdict.ship": "yes", "value.verdict.count": "3"}
    wrong = visitor.post(path, answer | good | {"value.verdict.count": "many"})
    assert wrong.status == 422 and '"many" is not a whole number' in wrong.text
    assert 'value="yes" selected' in wrong.html and "by me</textarea>" in wrong.html
    assert visitor.post(path, answer | {"do": "reject"}).status == 303
    stale = visitor.post(path, answer | good)
    assert stale.status == 409 and "now on visit 2" in stale.text and "Fine by me" in stale.text
    assert visitor.post(path, answer | good | {"visit": "2"}).status == 303
    shown = daemon.until(run, "succeeded")
    assert shown["state"]["verdict"].items() >= {"ship": True, "count": 3}.items()
    assert shown["steps"]["gate"]["result"] == {"by": "browser", "comment": "Fine\nby me"}
    assert re.search(r'verdict \{"ship": true.*by gate', visitor.get(path).text)
    # Every earlier point can be shown, and none offers an action.
    for at in range(1, shown["records"]):
        past = visitor.get(f"{path}?at={at}")
        assert 'method="post"' not in past.html and "data-live" not in past.html
    assert "verdict null not written yet" in visitor.get(f"{path}?at=3").text
    assert "Choose one from 1 to" in visitor.get(f"{path}?at=999", 422).text


def test_a_run_is_paused_resumed_cancelled_and_retried(daemon, visitor):
    run = daemon.run(ticket="a")
    for verb, status in {
        "pause": "paused",
        "resume": "waiting",
        "cancel": "cancelled",
        "retry": "waiting",
    }.items():
        assert f'value="{verb}"' in visitor.get(f"/runs/{run}").html
        assert visitor.post(f"/runs/{run}", {"do": verb}).headers["Location"] == run
        assert daemon.show(run)["status"] == status
    assert visitor.post(f"/runs/{run}", {"do": "explode"}).status == 422
    assert visitor.post(f"/runs/{run}", {"do": "approve", "visit": "1", "step": "nope"}).status == 404
    assert visitor.ask("POST", f"/runs/{run}", b"do=%ff").status == 400
    assert "no such page" in visitor.get("/runs/a/b", 404).text


def test_workflows_show_triggers_and_problems_and_start_from_a_form(daemon, visitor):
    daemon.define(
        """
        on: [{cron: "0 3 * * *", input: {name: night, tags: []}}]
        state:
          name: {input: string}
          tags: {input: [string]}
          hosts: {input: [string], default: [x, y]}
          size: {input: number, default: 2}
          mode: {input: {one_of: [fast, safe]}, default: safe}
          extra: {input: any, default: 0}
        steps: {idle: {sleep: 1h}}
        """,
        "typed",
    )
    daemon.define("steps: {a: {neds: []}}", "broken")
    daemon.reload()
    listed = visitor.get("/workflows").text
    assert "broken.yaml did not load" in listed and re.search(r"0 3 \* \* \* UTC , next in \d", listed)
    assert "One on each line. Default: x, y" in visitor.get("/workflows/typed").text
    assert 'name="value.mode"' in visitor.get("/workflows/typed").html
    form = {
        "once": "1",
        "value.name": "Zoë",
        "value.tags": "a\r\n\r\nb",
        "value.size": "",
        "value.extra": "[1]",
    }
    wrong = visitor.post("/workflows/typed", form | {"value.name": ""})
    assert wrong.status == 422 and "input.name is missing" in wrong.text and "[1]</textarea>" in wrong.html
    [address] = {visitor.post("/workflows/typed", form).headers["Location"] for _ in range(2)}
    state = daemon.show(address.removeprefix("../runs/"))["state"]
    assert state.pop("hosts") == ["x", "y"]
    assert state == {"name": "Zoë", "tags": ["a", "b"], "size": 2, "mode": "safe", "extra": [1]}


def test_a_paused_trigger_is_resumed(daemon, visitor):
    daemon.define("on: [{event: {source: ci, type: push}}]\nsteps: {stop: {next: fail}}", "doomed")
    daemon.reload()
    for _ in range(4):
        daemon.emit("push")
    [pause] = daemon.get("/api/triggers")["paused"]
    assert "Did not start doomed" in visitor.get("/events").text
    assert 'value="resume"' in visitor.get("/workflows/doomed").html
    assert visitor.post("/workflows/doomed", {"do": "resume", "paused": pause["key"]}).status == 303
    assert daemon.get("/api/triggers")["paused"] == []


def test_outside_text_stays_text(daemon, visitor):
    run = at_the_gate(daemon, MARKUP, id=MARKUP, data={"url": "javascript:alert(1)", MARKUP: MARKUP})
    for path in ("/", f"/runs/{run}", "/events", "/events?source=rouse", "/?workflow=%3Cimg%20"):
        page = visitor.get(path)
        assert "<img" not in page.html and 'href="javascript' not in page.html
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert f"Ship {MARKUP}?" in visitor.get(f"/runs/{run}").text
    whole = visitor.get(f"/runs/{run}/state/ticket")
    assert whole.html == MARKUP and whole.headers.get_content_type() == "text/plain"


def test_agents_teams_and_children(daemon):
    daemon.configure(tables=SOURCES + '[agents.coder]\ncommand = ["sh", "-c", "echo I did it"]')
    daemon.define(
        "steps: {boom: {run: echo tried $ROUSE_ATTEMPT; exit 3, retry: {attempts: 2, delay: 1ms}}}", "child"
    )
    daemon.define("""
        steps:
          work: {team: {entry: coder, agents: {coder: {agent: coder, prompt: Mend the fence}}}}
          kids: {needs: [work], workflow: child}
          ship: {needs: [kids]}
    """)
    visitor = Visitor(daemon.start()).sign_in()
    run = daemon.run()
    [child] = daemon.until(run, "failed")["steps"]["kids"]["children"]
    page = visitor.get(f"/runs/{run}")
    assert "Prompt Mend the fence" in page.text and "Summary I did it" in page.text
    assert "Kept from starting ship" in page.text and f'href="{child}"' in page.html
    page = visitor.get(f"/runs/{child}")
    assert page.link("Parent run") == run and "attempt 2: failure" in page.text
    assert visitor.get(urljoin("/runs/", page.link("output"))).html.startswith("tried ")


def test_long_logs_and_large_states_make_small_pages(daemon, visitor):
    daemon.define(
        """
        state: {big: {input: string}, laps: {list: string}}
        steps:
          lap:
            set: {laps: "${{ state.big[:5000] }}"}
            max_visits: 400
            next: [{if: steps.lap.visit < 400, to: lap}]
        """,
        "long",
    )
    daemon.define("steps:\n" + "".join(f"  s{n}: {{sleep: 1h}}\n" for n in range(500)), "wide")
    daemon.reload()
    run = daemon.run("long", big="x" * 900_000)
    daemon.until(run, "succeeded")
    page = visitor.get(f"/runs/{run}")
    assert len(page.html) < 100_000 and "lap #400" in page.text and "lap #350" not in page.text
    assert "lap #350" in visitor.get(urljoin(f"/runs/{run}", page.link("Earlier"))).text
    assert len(visitor.get(f"/runs/{run}/state/big").html) == 900_000
    page = visitor.get(f"/runs/{daemon.run('wide')}?step=s199")
    assert len(page.html) < 400_000 and 'id="step-s199" open' in page.html


def test_streams_follow_a_run_and_end_with_the_daemon(daemon, visitor):
    run = daemon.run(ticket="a")
    with visitor.stream(f"/runs/{run}") as one, visitor.stream(f"/runs/{run}") as two:
        assert "Waiting for ci done" in next(one).text
        daemon.emit("done", "a")
        frames = [next(page for page in stream if "Ship a?" in page.text) for stream in (one, two)]
        assert frames[0] == frames[1] and 'name="token" value=""' in frames[0].html
        assert daemon.stop() == 0
    assert [line for line in daemon.logged() if line["level"] == "error"] == []


def test_forms_take_every_type_that_python_can_declare(daemon, visitor):
    (daemon.folder / "workflows" / "typed.py").write_text(
        program("""
        @dataclass
        class Options:
            depth: int = 2
        class S(State):
            counts = input_channel(dict[str, int])
            pair = input_channel(tuple[int, str])
            either = input_channel(int | str)
            options = input_channel(Options)
        flow = Workflow("typed", S)
        flow.wait("ask", flow.approval("Go?"), timeout="1d", writes=[S.counts])
        """)
    )
    daemon.reload()
    text = visitor.get("/workflows/typed").text
    assert 'JSON: {"name": 0}' in text and 'JSON: [0, "text"]' in text
    form = {"value.counts": '{"a": 1}', "value.pair": '[1, "b"]', "value.either": '"c"'}
    run = visitor.post("/workflows/typed", form).headers["Location"].removeprefix("../runs/")
    assert 'name="value.counts"' in visitor.get(f"/runs/{run}").html
    state = {"counts": {"a": 1}, "pair": [1, "b"], "either": "c", "options": {"depth": 2}}
    assert daemon.show(run)["state"] == state


def test_children_are_told_apart_by_their_inputs(daemon, visitor):
    parent = "steps: {each: {workflow: flow, for_each: [a, b], with: {ticket: '${{ item }}'}}}"
    daemon.define(parent, "parent")
    daemon.reload()
    run = daemon.run("parent")
    eventually(lambda: daemon.get("/api/runs?status=waiting&workflow=flow")["total"] == 2)
    daemon.emit("done", "b")
    assert "Child runs a waiting b needs you" in visitor.get(f"/runs/{run}").text
