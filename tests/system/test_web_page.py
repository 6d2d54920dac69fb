"""The built-in web page, in Debian's Chromium."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

import nfs4
from cluster import wait_until

MARKUP = "<img src=x onerror=document.title='run'>"
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--window-size=1200,900"]


class Page:
    def __init__(self, browser):
        self.browser = browser

    def text(self, selector):
        return self.browser.execute_script(
            "const e = document.querySelector(arguments[0]);"
            "return e?.checkVisibility() ? e.innerText : ''", selector)

    def rows(self, table):
        return self.browser.execute_script(
            "return [...document.getElementById(arguments[0]).tBodies[0].rows]"
            ".map(row => [...row.cells].map(cell => cell.innerText))", table)

    def column(self, table, number=0):
        return [row[number] for row in self.rows(table)]

    def shows(self, selector, text):
        wait_until(lambda: text in self.text(selector), f"{text!r} in {selector}")

    def click(self, text):
        self.browser.find_element(By.XPATH, f"//button[text()='{text}']").click()

    def sign_in(self, token):
        self.browser.find_element(By.ID, "token").send_keys(token + "\n")

    def open(self, cluster, node, token=None):
        self.browser.switch_to.new_window("tab")
        self.browser.get(f"http://127.0.0.1:{cluster.api_port(node)}/")
        self.shows("#sign-in", "Token")
        if token:
            self.sign_in(token)
            self.shows("#viewpoint", node)

    def close_tabs(self):
        first, *others = self.browser.window_handles
        for tab in others:
            self.browser.switch_to.window(tab)
            self.browser.close()
        self.browser.switch_to.window(first)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path_factory.mktemp('profile')}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as made:
        yield made


@pytest.fixture
def page(browser):
    made = Page(browser)
    yield made
    made.close_tabs()


@pytest.fixture(scope="module")
def site(make_module_cluster):
    cluster = make_module_cluster()
    cluster.run("snapshot", "create", "data@first")
    cluster.run("clone", "data@first", "twin")
    cluster.run("snapshot", "create", "twin@second")
    return cluster


def test_the_page_shows_nothing_without_a_token_and_loads_nothing_from_elsewhere(site, page):
    leader = site.leader()
    page.open(site, leader)
    page.sign_in("wrong")
    page.shows("#refusal", "not this cluster's")
    assert page.rows("members") == [] and page.text("main") == ""

    narrow = site.json("token", "create", "job", "--role", "operator", "--volume", "twin")["token"]
    assert [site.api("GET", path, token=narrow).status
            for path in ("/v1/overview", "/v1/diagnosis")] == [403, 403]
    token = site.json("token", "create", "web", "--role", "reader")["token"]
    page.sign_in(token)
    page.shows("#health", "ok")
    assert [row[:2] for row in page.rows("members")] == [
        [node, "leader" if node == leader else "follower"] for node in site.nodes]
    assert page.column("leader-changes", 1)[0].startswith(f"{leader} leads")
    assert [row[:2] for row in page.rows("servers")] == [[name, "up"] for name in site.data_servers]
    assert page.rows("volumes") == [["data", "2", "1", ""], ["twin", "2", "1", "data@first"]]
    assert page.column("snapshots") == ["first"]
    page.click("twin")
    wait_until(lambda: page.column("snapshots") == ["second"], "the other volume's snapshots")

    events = [json.loads(entry["message"])["message"]
              for entry in page.browser.get_log("performance")]
    origin = f"http://127.0.0.1:{site.api_port(leader)}/"
    urls = [event["params"]["request"]["url"] for event in events
            if event["method"] == "Network.requestWillBeSent"
            and event["params"]["documentURL"].startswith(origin)]
    assert origin + "ui/page.js" in urls and all(url.startswith((origin, "data:")) for url in urls)
    assert not any(token in url for url in urls)
    console = page.browser.get_log("browser")
    assert [entry for entry in console if entry["source"] != "network"] == []
    page.click("Sign out")
    page.shows("#sign-in", "Token")
    assert page.browser.execute_script("return sessionStorage.length") == 0


def test_users_names_are_text_and_rates_are_live(site, page):
    client = nfs4.Client(site.port)
    client.put(f"/data/{MARKUP}", b"contents")
    site.run("ds", "set", "ds1", "--label", "rack=<b>7</b>")
    site.run("objective", "set", f"/data/{MARKUP}", "--copies", 3, "--spread", "rack", "--yes")
    page.open(site, site.leader(), site.token)

    def is_busy():
        client.stat("/data")
        return page.text(".tile strong") not in ("–", "0/s")
    wait_until(is_busy, "a rate of requests")
    page.shows("#notices", f"/data/{MARKUP}")
    assert "rack=<b>7</b>" in page.column("servers", 4)[0]
    assert page.browser.find_elements(By.CSS_SELECTOR, "img, b") == []
    site.run("fs", "rm", f"/data/{MARKUP}")


@pytest.mark.long
def test_long_lists_come_in_pages(site, page):
    names = [f"s{number}" for number in range(60)]
    for name in names:
        assert site.api("POST", "/v1/volumes/data/snapshots", {"name": name}).status == 201
    page.open(site, site.leader(), site.token)
    assert page.column("snapshots") == ["first"] + names[:49]
    page.click("Next")
    wait_until(lambda: page.column("snapshots") == names[49:], "the second page")
    page.click("Previous")
    wait_until(lambda: page.column("snapshots")[0] == "first", "the first page")
    assert site.api("GET", "/v1/overview?snapshots_from=-1").status == 400


@pytest.mark.long
def test_the_page_of_a_dead_leader_leads_on_to_another_node(site, page):
    old, follower = site.leader(), site.followers()[0]
    page.open(site, old, site.token)
    site.kill(old)
    page.shows("#health", "no answer")
    tabs = set(page.browser.window_handles)
    page.click(f"Open {follower}")
    [tab] = wait_until(lambda: set(page.browser.window_handles) - tabs, "a new tab")
    page.browser.switch_to.window(tab)
    page.shows("#viewpoint", follower)
    page.shows("#leader-changes tbody tr", f"{site.leader()} leads")
    wait_until(lambda: [old, "unreachable"] in [row[:2] for row in page.rows("members")],
               "the dead node to be marked")
    site.up()
