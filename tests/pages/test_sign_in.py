import json
import subprocess
import sys

from rouse.web.pages.session import LINK_LIFE, Links
from tests.pages.visitor import Visitor


def test_nothing_is_shown_or_done_without_a_session(daemon, visitor):
    run, stranger = daemon.run(ticket="secret-ticket"), Visitor(daemon)
    paths = ["/", "/?live=1", "/events", "/workflows", "/workflows/flow", "/nowhere", f"/runs/{run}"]
    paths += [
        f"/runs/{run}/{rest}"
        for rest in ("state/ticket", "records/1", "steps/ci/output", "steps/ci/output.txt")
    ]
    for stranger.cookie in ("", visitor.cookie[:-1], visitor.cookie.replace("=1", "=9"), "rouse=é.."):
        for path in paths:
            page = stranger.get(path, 401)
            assert "rouse open" in page.text and "secret-ticket" not in page.html
        assert stranger.post(f"/runs/{run}", {"do": "cancel"}).status == 401
    assert daemon.show(run)["status"] == "waiting"
    assert daemon.call("GET", "/")[0] == 200


def test_a_link_outlasts_previews_and_works_once(daemon, visitor):
    run, other = daemon.run(ticket="a"), Visitor(daemon)
    link = json.loads(daemon.cli("open", run, "--json").stdout)["url"].removeprefix(daemon.url)
    for method in ("HEAD", "GET", "GET"):
        preview = other.ask(method, link)
        assert preview.status == 200 and "Set-Cookie" not in preview.headers
    form = {"code": link.partition("=")[2]}
    used = other.post("/sign-in", form)
    assert (used.status, used.headers["Location"]) == (303, f"runs/{run}")
    assert "HttpOnly" in used.headers["Set-Cookie"] and daemon.token not in used.headers["Set-Cookie"]
    assert other.post("/sign-in", form).status == 401
    assert "has been used" in other.get(link, 401).text
    assert visitor.get(link, 303).headers["Location"] == "./"
    assert "no run" in daemon.cli("open", "nothing").stderr


def test_a_link_expires():
    links = Links()
    code = links.make("./", 0)
    assert links.find(code, LINK_LIFE - 1) and not links.use(code, LINK_LIFE)


def test_a_session_gives_no_access_to_the_api(visitor):
    assert visitor.ask("GET", "/api/runs").status == 401
    assert visitor.ask("POST", "/api/sign-in-links").status == 401


def test_a_session_outlasts_a_restart_but_not_the_token(daemon, visitor):
    daemon.kill()
    daemon.start()
    visitor.get("/")
    daemon.stop()
    (daemon.folder / "state" / "token").unlink()
    daemon.start()
    visitor.get("/", 401)


def test_forged_forms_do_nothing(daemon, visitor):
    path, pause = f"/runs/{(run := daemon.run(ticket='a'))}", {"do": "pause"}
    keyed = Visitor(daemon).sign_in(key="kept by the origin")
    refused = [
        visitor.post(path, pause, {"Sec-Fetch-Site": "same-site"}),
        visitor.post(path, pause, {"Sec-Fetch-Site": "cross-site"}),
        visitor.post(path, pause, {"Origin": "http://127.0.0.1:1"}),
        visitor.post(path, pause, {"Origin": "null"}),
        visitor.post(path, pause | {"token": ""}),
        visitor.post("/workflows/flow", {"value.ticket": "b", "token": "é"}),
        visitor.post("/sign-in", {"code": visitor.code()}, {"Sec-Fetch-Site": "same-site"}),
        visitor.post("/sign-out", {}, {"Sec-Fetch-Site": "same-site"}),
        keyed.post(path, pause),  # all that a server on another port could send
    ]
    assert [page.status for page in refused] == [403] * len(refused)
    assert [each["status"] for each in daemon.get("/api/runs")["runs"]] == ["waiting"]
    assert keyed.post(path, pause | {"key": "kept by the origin"}, {"Origin": daemon.url}).status == 303
    assert daemon.show(run)["status"] == "paused"


def test_an_https_proxy_gets_a_secure_cookie(daemon):
    daemon.configure('public_url = "https://example.org/rouse"')
    visitor = Visitor(daemon.start())
    assert daemon.cli("open").stdout.startswith("https://example.org/rouse/sign-in?code=")
    page = visitor.post("/sign-in", {"code": visitor.code()}, {"Origin": "https://example.org"})
    assert page.headers["Set-Cookie"].endswith("; Secure")


def test_a_daemon_loads_no_page_until_somebody_looks():
    code = "import sys, rouse.app; print(*sorted(m for m in sys.modules if m.startswith('rouse.web.pages.')))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name.rpartition(".")[2] for name in loaded] == ["live", "routes", "session"]
