"""Tokens, forms and pages."""

import html
import re
import time
from pathlib import Path

import pytest

from web_harness import Stepped, form_key, hidden, make_root, submit

MARKUP = "<img src=x onerror=alert(1)>\"'"


@pytest.fixture
def server():
    make_root()
    return Stepped()


def test_nothing_is_open_without_a_token(server):
    submit(server.script("ann"), "sort", "books")
    client = server.app.test_client()
    for rule in server.app.url_map.iter_rules():
        if rule.endpoint not in ("static", "access.login"):
            _, path = rule.build({"number": 1, "job": "sort"}, append_unknown=False)
            method = "POST" if "POST" in rule.methods else "GET"
            back = f"?next={path}" * (method == "GET" and path != "/")
            assert client.open(path, method=method).location == f"/login{back}"
            wrong = {"Authorization": "Bearer guess"}
            assert client.open(path, method=method, headers=wrong).status_code == 401
    form = {"token": "guess", "csrf": form_key(client.get("/login"))}
    assert client.post("/login", data=form).status_code == 401


def test_a_session_ends_with_its_token(server):
    token = server.site.users.add("ann")
    assert token.encode() not in Path("root/.mpimr-serve/queue.sqlite").read_bytes()
    first, second = server.browser(token), server.browser(token)
    first.post("/logout", data={"csrf": form_key(first.get("/"))})
    assert [client.get("/").status_code for client in (first, second)] == [303, 200]
    third = server.browser(server.site.users.add("ann"))
    assert [client.get("/").status_code for client in (second, third)] == [303, 200]
    server.site.users.remove("ann")
    assert third.get("/").status_code == 303


def test_a_copy_of_the_cookie_is_of_no_use_after_its_session(server, monkeypatch):
    token, name = server.site.users.add("ann"), server.app.config["SESSION_COOKIE_NAME"]
    for path in ("/logout", "/login"):  # signing in again ends a session too
        ann, copy = server.browser(token), server.app.test_client()
        copy.set_cookie(name, ann.get_cookie(name).value)
        assert copy.get("/").status_code == 200
        ann.post(path, data={"csrf": form_key(ann.get("/")), "token": token})
        assert copy.get("/").status_code == 303
    restarted = Stepped().app.test_client()
    restarted.set_cookie(name, ann.get_cookie(name).value)
    assert restarted.get("/").status_code == 200
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 7 * 86400)  # noqa: B008
    assert restarted.get("/").status_code == 303


def test_signing_in_leads_on_only_to_a_page_of_this_server(server):
    token, client = server.site.users.add("ann"), server.app.test_client()

    def sign_in(address):
        form = {"token": token, "csrf": form_key(client.get("/login"))}
        return client.post(address, data=form).location

    for page in ("/jobs/7?row=100", "/?page=2", "/new/sort?inputs=a%26b%0Ac"):
        assert sign_in(server.app.test_client().get(page).location) == page
    for other in ("//a.test", "/%5Ca.test", "/%09/a.test", "https://a.test", "/jobs%0D%0AX:1", ""):
        assert sign_in(f"/login?next={other}") == "/"


def test_forms_from_other_sites_are_refused(server):
    token = server.site.users.add("ann")
    ann, bob = server.browser(token), server.browser(other := server.site.users.add("bob"))
    key = form_key(ann.get("/"))
    assert submit(ann, "sort", "books", csrf=key).location == "/jobs/1"
    for path in ("/new/sort", "/jobs/1/cancel", "/jobs/1/delete", "/logout", "/login"):
        form = {"inputs": "books", "token": other}
        for wrong in ({}, {"csrf": ""}, {"csrf": "é"}, {"csrf": form_key(bob.get("/"))}):
            assert ann.post(path, data=form | wrong).status_code == 403
        for origin in ("cross-site", "same-site"):
            headers = {"Sec-Fetch-Site": origin}
            assert ann.post(path, data=form | {"csrf": key}, headers=headers).status_code == 403
    assert ann.get("/jobs/1/cancel").status_code == 405
    assert [run.state for run in server.site.runs.active()] == ["queued"]


def test_a_second_tab_signs_in_too(server):
    token, client = server.site.users.add("ann"), server.app.test_client()
    form = hidden(client.get("/login")) | {"token": token}
    assert [client.post("/login?next=/new", data=form).location for _ in "12"] == ["/new"] * 2
    client.post("/logout", data=hidden(client.get("/")))
    again = client.post("/login", data=form)
    assert "out of date" in again.text and client.get("/").status_code == 303
    assert client.post("/login", data=form | hidden(again)).location == "/"


def test_a_form_outlasts_its_session_but_is_not_started(server):
    ann = server.browser(token := server.site.users.add("ann"))
    inputs = "\n".join([MARKUP, *["a/long/name.csv" * 10] * 150])
    form = hidden(ann.get("/new/maxpool")) | {"inputs": inputs, "job.window": "2x3"}
    ann.post("/logout", data=form)
    page = ann.post("/new/maxpool", data=form)
    for typed in ("wrong", token):
        assert "Your form is kept" in page.text and "<img src=x" not in page.text
        address = re.search('action="([^"]*)"', page.text)[1]
        page = ann.post(address, data=(sent := hidden(page) | {"token": typed}))
    assert (page.status_code, page.location) == (307, "/new/maxpool")
    for again in (sent, form):  # as the browser sends it on, and as another tab would
        back = ann.post("/new/maxpool", data=again)
        assert f">{inputs}</textarea>" in html.unescape(back.text) and 'value="2x3"' in back.text
        assert "has not been started" in back.text and token not in back.text
    assert not server.site.runs.active()


def test_the_cookie_is_guarded():
    make_root()
    cookie = Stepped(https=True).app.test_client().get("/login").headers["Set-Cookie"]
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(cookie.split("; "))


def test_each_user_has_only_their_own_jobs(server):
    ann, bob = server.script("ann"), server.script("bob")
    server.settle(ann, submit(ann, "wordcount", "books").json["id"])
    for part in ("", "/report", "/result", "/log", "/stats"):
        with ann.get(f"/jobs/1{part}") as mine:
            assert (mine.status_code, bob.get(f"/jobs/1{part}").status_code) == (200, 404)
    assert bob.post("/jobs/1/cancel").status_code == bob.post("/jobs/1/delete").status_code == 404
    assert bob.get("/").json["jobs"] == bob.get("/files").json["results"] == []
    assert "not a finished job of yours" in submit(bob, "sort", "@1").json["error"]
    assert [entry["value"] for entry in ann.get("/files").json["results"]] == ["@1"]
    assert ann.get(f"/jobs/{10**30}").status_code == 404


def test_every_form_has_its_jobs_options(server):
    ann = server.browser(server.site.users.add("ann"))
    for name, entry in server.site.catalog.items():
        page = ann.get(f"/new/{name}").text
        for option in entry.job._options():
            is_a_path_to_write = option.name in entry.job._outputs
            assert (f'name="job.{option.name}"' in page) != is_a_path_to_write, (name, option.flag)


def test_a_listed_jobs_form_shows_its_reducers_options_and_a_tables_formats():
    make_root()
    server = Stepped(job=["listed.py:scaled", "mpimr.jobs.examples.join:join"])
    page = server.browser(server.site.users.add("ann")).get("/new/scaled").text
    assert 'name="job.factor"' in page.partition("<details")[0]
    assert "Matrix options" not in page
    assert ".parquet" in page and ".npy" not in page


def test_a_refused_form_comes_back_as_it_was_sent(server):
    ann = server.browser(server.site.users.add("ann"))
    fields = {"job_window": "five", "job_stride": "2x3", "ranks": "3"}
    page = submit(ann, "maxpool", "absent", csrf=form_key(ann.get("/")), **fields)
    assert page.status_code == 400
    for expected in ("absent: no such file", "“Window” takes", "at most 2 ranks", 'value="2x3"'):
        assert expected in page.text


def test_names_and_errors_stay_text(server):
    Path("root", MARKUP).write_text(f"0,0,1\n0,1,2\n1,0,3\n1,1,{MARKUP}\n")
    token = server.site.users.add("ann")
    ann, script = server.browser(token), server.app.test_client()
    script.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {token}"
    assert server.settle(script, submit(script, "maxpool", MARKUP).json["id"])["state"] == "failed"
    key = form_key(ann.get("/"))
    for page in (
        *map(ann.get, ("/", "/jobs/1", "/jobs/1/report", f"/new/{MARKUP}")),
        ann.get("/new", query_string={"inputs": MARKUP}),
        submit(ann, "maxpool", MARKUP + "x", csrf=key, job_window=MARKUP, **{MARKUP: "1"}),
    ):
        assert "<img src=x" not in page.text
        assert "<img src=x" in html.unescape(page.text)
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    with ann.get("/jobs/1/log") as log:
        assert (log.mimetype, log.headers["X-Content-Type-Options"]) == ("text/plain", "nosniff")


def test_limits():
    make_root()
    server = Stepped(queue_limit=3, user_queue_limit=2)
    ann, bob = server.script("ann"), server.script("bob")
    assert submit(ann, "sort", "x" * 65536).status_code == 413
    statuses = [submit(user, "sort", "books").status_code for user in (ann, ann, ann, bob, bob)]
    assert statuses == [201, 201, 429, 201, 429]
    assert ann.post("/jobs/1/delete").status_code == 409
    assert ann.post("/jobs/1/cancel").json["state"] == "cancelled"
    assert submit(bob, "sort", "books").status_code == 201


@pytest.mark.parametrize(
    ("job", "offered"),
    [
        ("wordcount", ".h5|.csv|.tsv|.txt|.jsonl|.parquet"),
        ("dedup", ".jsonl|.h5|.csv|.tsv|.txt|.parquet"),
        ("aggregate", ".h5|.npy|.csv|.tsv|.txt|.tif|.nc|.jsonl|.parquet"),
        ("sort", ".txt|.h5|.csv|.tsv|.jsonl|.parquet"),
        (
            "maxpool",
            ".h5|.npy (not with Sparse)|.csv|.tsv|.txt|.tif (not with Sparse)|"
            ".nc (not with Sparse)|.jsonl (with Sparse)|.parquet (with Sparse)",
        ),
    ],
)
def test_the_form_offers_the_formats_that_a_job_writes(server, job, offered):
    page = server.script("ann").get(f"/new/{job}").text
    assert "|".join(re.findall(r'<option [^>]*value="\.\w+" *>([^<]*)', page)) == offered


def test_a_format_that_would_fail_is_refused_before_the_queue(server):
    ann = server.script("ann")
    for fields in ({"format": ".parquet"}, {"format": ".npy", "job_sparse": "true"}):
        assert [*submit(ann, "maxpool", "books", **fields).json["fields"]] == ["format"]
    assert submit(ann, "maxpool", "books", format=".parquet", job_sparse="true").status_code == 201
