"""One writer a folder, on file systems with and without flock."""

import errno
import fcntl
import multiprocessing
import os
import signal
import socket

import pytest

from visplan.common import files
from visplan.common.errors import UserError

FORK = multiprocessing.get_context("fork")


@pytest.fixture(params=["flock", "localflock", errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def file_system(request, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(files, "_RENEWAL_SECONDS", 0.02)
    if request.param == "localflock":  # where another machine's lock is never in the way
        mounts = {"/": {"rw"}, str(tmp_path.resolve()): {"rw", "localflock"}}
        monkeypatch.setattr(files, "_mount_options", lambda: mounts)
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
    monkeypatch.setattr(files, "_LEASE_SECONDS", 1.5)
    kill(holder(tmp_path, host="another-node"))
    with files.claimed(tmp_path):
        assert caplog.text.count("file system without locks") == 1
