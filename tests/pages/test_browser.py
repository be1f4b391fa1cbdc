"""Chromium and the daemon, together in a network namespace that has only loopback."""

import json

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import async_playwright, expect

from tests.pages.visitor import SOURCES, TICKET
from tests.support.daemon import Daemon
from tests.support.namespace import only_loopback
from tests.support.parts import program

expect.set_options(timeout=30_000)

REVIEW = """
    steps:
      opened: {wait: {event: {source: github, type: issues.closed, subject: "acme/shop#12"}}, timeout: 1h}
      gate: {needs: [opened], wait: {approval: "Merge it?"}, timeout: 1d}
"""
LATE = """
    steps:
      ci: {wait: {event: {source: ci, type: done}}, timeout: 1ms}
      merge: {needs: [ci]}
"""
TALKING = """
    steps:
      talk: {run: "echo first; until [ -e %s ]; do sleep 0.05; done; echo second"}
      gate: {wait: {approval: "Go on?"}, timeout: 1d, catch: {rejected: gate}}
      other: {wait: {event: {source: ci, type: done}}, timeout: 1d}
"""


@pytest.fixture
def daemon(tmp_path):
    """On a fixed port, so that it comes back where the browser left it."""
    with only_loopback():
        daemon = Daemon(tmp_path)
        daemon.configure(tables=SOURCES)
        daemon.config.write_text(daemon.config.read_text().replace(":0", ":8787"))
        yield daemon
        daemon.close()


@pytest.fixture
async def browser(daemon):
    chromium = program("chromium")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        yield browser


async def signed_in(browser, daemon, **options):
    page = await browser.new_page(**options)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("console", lambda line: "Content Security" in line.text and page.faults.append(line.text))
    await page.goto(daemon.cli("open").stdout.strip())
    await page.get_by_role("button", name="Sign in").click()
    await expect(page.get_by_role("link", name="Events")).to_be_visible()
    return page


async def test_a_run_is_followed_from_its_webhook_to_its_end(daemon, browser):
    daemon.define(REVIEW)
    daemon.define(LATE, "late")
    run = daemon.start().run()
    page = await signed_in(browser, daemon, timezone_id="Asia/Kathmandu")
    row = page.locator(f"#run-{run}")
    await expect(row).to_contain_text("Waiting for github issues.closed on acme/shop#12, gives up in")
    await page.evaluate("window.neverReloaded = true")
    payload = {"action": "closed", "issue": {"number": 12}, "repository": {"id": 1, "full_name": "acme/shop"}}
    assert daemon.deliver("issues", payload) == 202
    await expect(row).to_contain_text("Needs you")
    assert await page.evaluate("window.neverReloaded")

    await row.get_by_role("link").click()
    assert "GMT+5:45" in await page.locator("#heading time[title]").first.get_attribute("title")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("#heading")).to_contain_text("Succeeded")
    await page.get_by_role("slider").fill("3")
    await expect(page.locator("#activity")).to_contain_text("Waiting for github issues.closed")
    await page.get_by_role("slider").press("End")
    await expect(page.locator("#heading")).to_contain_text("Succeeded")

    await page.goto(f"{daemon.url}/runs/{daemon.run('late')}")
    await expect(page.get_by_text("Gave up after 1ms", exact=True)).to_be_visible()
    await expect(page.locator("#step-merge > summary")).to_contain_text("Blocked")
    assert page.faults == []


async def test_updates_and_a_restart_leave_the_readers_work_alone(daemon, browser, tmp_path):
    daemon.define(TALKING % (tmp_path / "go"))
    run = daemon.start().run()
    page = await signed_in(browser, daemon, viewport={"width": 390, "height": 500})
    await page.goto(f"{daemon.url}/runs/{run}")
    output, comment = page.locator("[data-output]"), page.get_by_label("Comment")
    await expect(output).to_have_text("first")
    await page.locator("#step-other > summary").click()
    await comment.fill("half a thou")
    scrolled = await page.evaluate("scrollY")

    daemon.kill()
    await expect(page.get_by_role("status").first).to_contain_text("connection to Rouse is lost")
    daemon.start()
    (tmp_path / "go").touch()
    await expect(page.locator("#step-talk > summary")).to_contain_text("Succeeded")
    await expect(page.locator("#connection")).to_be_empty()
    await expect(output).to_have_text("first second")
    await expect(output).to_be_visible()
    await expect(page.locator("#step-other .inside")).to_be_hidden()
    await page.keyboard.type("ght")
    await expect(comment).to_have_value("half a thought")
    assert await page.evaluate("[scrollY, document.documentElement.scrollWidth]") == [scrolled, 390]

    hide = "hidden => { Object.defineProperty(document, 'hidden', {value: hidden, configurable: true}); document.dispatchEvent(new Event('visibilitychange')) }"
    await page.evaluate(hide, True)
    await expect(page.locator("#live")).to_be_hidden()
    daemon.call("POST", f"/api/runs/{run}/steps/gate/reject", {"visit": 1})
    await page.evaluate(hide, False)
    await expect(page.locator("#answer-gate-2")).to_be_visible()
    await page.locator(".stale").get_by_role("button", name="Approve").click()
    await expect(page.get_by_role("alert")).to_contain_text("now on visit 2")
    await expect(page.get_by_role("alert")).to_contain_text("half a thought")
    assert page.faults == []


async def test_a_look_at_the_past_keeps_a_half_given_answer(daemon, browser):
    daemon.define(TICKET)
    run = daemon.start().run(ticket="a")
    daemon.emit("done", "a")
    page = await signed_in(browser, daemon)
    await page.goto(f"{daemon.url}/runs/{run}")
    await page.get_by_label("verdict.ship").select_option("yes")
    await page.get_by_role("slider").press("Home")
    await expect(page.locator("#heading")).to_contain_text("as it was")
    await expect(page.locator(".approval")).to_be_hidden()
    await page.get_by_role("slider").press("End")
    await expect(page.get_by_label("verdict.ship")).to_be_visible()
    await expect(page.get_by_label("verdict.ship")).to_have_value("yes")
    await expect(page.locator(".outdated")).to_be_hidden()


async def test_it_works_under_a_proxys_prefix_without_scripts(daemon, browser):
    async def forward(request):
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        address = daemon.url + request.path_qs.removeprefix("/ops/rouse")
        async with aiohttp.request(
            request.method, address, headers=headers, data=await request.read(), allow_redirects=False
        ) as answer:
            return web.Response(status=answer.status, headers=answer.headers, body=await answer.read())

    proxy = web.Application()
    proxy.router.add_route("*", "/ops/rouse/{rest:.*}", forward)
    async with TestServer(proxy) as server:
        daemon.configure(f"public_url = {json.dumps(str(server.make_url('/ops/rouse')))}", SOURCES)
        daemon.define(TICKET)
        daemon.start()
        page = await signed_in(browser, daemon, java_script_enabled=False)
        assert [cookie["path"] for cookie in await page.context.cookies()] == ["/ops/rouse"]
        await page.get_by_role("link", name="Choose a workflow").click()
        await page.get_by_role("link", name="flow", exact=True).click()
        await page.get_by_label("ticket").fill("T-1")
        await page.get_by_role("button", name="Start").click()
        await page.get_by_role("button", name="Cancel…").click()
        await page.get_by_role("button", name="Cancel the run").click()
        await expect(page.locator("#heading")).to_contain_text("Cancelled")
        assert page.url == f"{server.make_url('/ops/rouse')}/runs/{daemon.get('/api/runs')['runs'][0]['id']}"
        await page.get_by_role("link", name="Events").click()
        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("main")).to_contain_text("rouse open")
        assert await page.context.cookies() == []
