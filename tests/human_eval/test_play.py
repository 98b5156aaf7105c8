"""Sessions and their server, without a browser."""

import http.client
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.helpers import json_in, lines_in
from tests.human_eval.helpers import BOARDS, MAZES, playing, serving_here
from visplan.human_eval.play import PlaySession
from visplan.human_eval.review import agreement
from visplan.human_eval.server import Person, Submission


def test_only_a_whole_answer_from_the_servers_own_page_is_saved(tmp_path):
    def post(values, **headers):
        connection = http.client.HTTPConnection(urlsplit(address).netloc)
        connection.request("POST", "/answer", json.dumps(values), headers)
        reply = connection.getresponse()
        return json.load(reply)["saved"] if reply.status == 200 else reply.status

    session = playing(tmp_path, BOARDS)
    item = session.next_for(Person(participant="p1"))["item"]
    answer = {"participant": "p1", "item": item, "think_seconds": 1}
    with serving_here(session) as address:
        assert post(answer | {"points": [[2, 0]]}) == 400
        assert post(answer, Origin="http://elsewhere.invalid") == 404
        assert post(answer, Host="elsewhere.invalid") == 404
        assert post(answer, **{"Visplan-Session": "another"}) == 409
        assert [post(answer | {"item": other}) for other in (1 - item, 2)] == [False, False]
        assert lines_in(tmp_path / "records.jsonl") == []
        assert [post(answer), post(answer)] == [True, True]
        assert post(answer | {"think_seconds": 2}) is False
    assert len(lines_in(tmp_path / "records.jsonl")) == 1


def test_an_answer_that_waited_counts_after_the_count_is_lowered(tmp_path):
    person, session = Person(participant="p1"), playing(tmp_path)
    session.submit(Submission(participant="p1", item=session.next_for(person)["item"]))
    waiting = Submission(participant="p1", item=session.next_for(person)["item"])
    assert playing(tmp_path, count=1).submit(waiting) is None
    assert len(lines_in(tmp_path / "records.jsonl")) == 2


def test_any_port_is_the_folders_last_one_while_that_is_free(tmp_path):
    with serving_here(playing(tmp_path)) as first:
        pass
    with serving_here(playing(tmp_path)) as second:
        assert second == first
    taken = socket.create_server(("127.0.0.1", urlsplit(first).port))
    with taken, serving_here(playing(tmp_path)) as third:
        assert third != first


def test_kappa_is_cohens():
    pairs = [(True, True)] * 20 + [(True, False)] * 5 + [(False, True)] * 10 + [(False, False)] * 15
    reviews = [{"id": n, "attempt": 0, "solved": s, "right": r} for n, (s, r) in enumerate(pairs)]
    assert agreement(reviews)["kappa"] == pytest.approx(0.4)


def test_one_code_is_one_participant_in_any_letter_case_or_group(tmp_path):
    greetings = []
    for code, group in [("Zoë 1", "Adults"), ("ZOË  1", "children"), ("\uff3aoe\u0308 1", "")]:
        session = PlaySession(MAZES, tmp_path, None)
        shown = session.next_for(Person(participant=code, group=group))
        assert session.submit(Submission(participant=code, group=group, item=shown["item"])) is None
        greetings.append((shown["done"], "“Adults”" in shown.get("message", "")))
    assert greetings == [(0, False), (1, True), (2, True)]
    other = {"participant": "Bo", "group": "adults"}
    session.submit(Submission(**other, item=session.next_for(Person(**other))["item"]))
    people = [(r["participant"], r["group"]) for r in lines_in(tmp_path / "records.jsonl")]
    assert people == [("Zoë 1", "Adults")] * 3 + [("Bo", "Adults")]


def test_closing_the_terminal_writes_the_summary(visplan):
    visplan(*"generate queens --size 4 --count 1 --cell-px 16 --split test --out data".split())
    window, terminal = pty.openpty()
    command = [sys.executable, *"-m visplan play --data data --port 0 --out people".split()]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        try:
            with os.fdopen(window) as screen:
                address = next(filter(None, (re.search(r"http://(\S+)/", line) for line in screen)))
                connection = http.client.HTTPConnection(address[1])
                connection.request("POST", "/answer", json.dumps({"participant": "a", "item": 0}))
                assert json.load(connection.getresponse()) == {"saved": True}
        finally:
            process.send_signal(signal.SIGHUP)
    assert (process.returncode, json_in("people/summary.json")["attempts"]) == (0, 1)
    assert Path("people/report.html").exists()
