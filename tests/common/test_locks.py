"""One writer a folder, on file systems with and without flock."""

import errno
import fcntl
import multiprocessing
import os
import signal
import socket

import pytest

from tests.helpers import contents
from visplan.common import files, locks
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder

FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=["flock", "localflock", errno.ENOSYS, errno.ENOLCK])
def file_system(request, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.02)
    if request.param == "localflock":  # where another machine's lock is never in the way
        mounts = {"/": {"rw"}, str(tmp_path.resolve()): {"rw", "localflock"}}
        monkeypatch.setattr(locks, "_mount_options", lambda: mounts)
        monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    elif request.param != "flock":
        monkeypatch.setattr(fcntl, "flock", refuse)


def holder(folder, host=None):
    """A process that holds the folder until it is killed."""
    ready = FORK.Event()

    def hold():
        if host:
            socket.gethostname = lambda: host
        with files.claimed(folder):
            ready.set()
            signal.pause()

    process = FORK.Process(target=hold, daemon=True)
    process.start()
    assert ready.wait(100)
    return process


def kill(process):
    process.kill()
    process.join()


@pytest.mark.usefixtures("file_system")
def test_a_folder_takes_one_writer_until_that_is_killed(tmp_path):
    (tmp_path / ".lock").write_text("mine")
    process = holder(tmp_path)
    assert files.is_claimed(tmp_path)
    with pytest.raises(UserError, match="Another command"):
        files.claimed(tmp_path).__enter__()
    kill(process)
    with files.claimed(tmp_path), pytest.raises(UserError, match="Another command"):
        files.claimed(tmp_path).__enter__()
    assert not files.is_claimed(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {".lock": "mine"}


@pytest.mark.parametrize("file_system", [errno.ENOLCK], indirect=True)
def test_the_lease_of_a_job_killed_on_another_machine_runs_out(
    file_system, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.5)
    kill(holder(tmp_path, host="another-node"))
    with files.claimed(tmp_path):
        assert caplog.text.count("file system without locks") == 1


@pytest.mark.parametrize("file_system", ["flock", errno.ENOLCK], indirect=True)
@pytest.mark.parametrize("is_taken_over", [False, True])
def test_a_command_that_has_lost_its_lock_writes_no_more(file_system, tmp_path, is_taken_over):
    out = OutputFolder(tmp_path / "out")

    def lose_the_lock():
        for name in (locks.LOCK, locks.LEASE):
            (out.path / name).unlink(missing_ok=True)
            if is_taken_over:
                (out.path / name).write_text("another command's")

    def replace(meanwhile):
        with out.replacing("sub") as folder:
            (folder / "a").write_text("new")
            meanwhile()

    with files.claimed(out.path):
        out.write("sub/a", "old")
        log = out.reserve("log")
        with pytest.raises(UserError, match="lost its lock"):
            replace(lose_the_lock)
        before = contents(out.path)
        for attempt in (
            lambda: replace(pytest.fail),
            lambda: out.write("b", "new"),
            lambda: out.remove("sub"),
            lambda: out.move("sub", out.path / "moved"),
            lambda: files.append_json_lines(log, [{}]),
            lambda: files.write_json(out.path / "sub/c", {}),
        ):
            with pytest.raises(UserError, match="lost its lock"):
                attempt()
        files.write_json(tmp_path / "elsewhere", {})
    assert contents(out.path) == before
    assert (out.path / "sub/a").read_text() == "old"
