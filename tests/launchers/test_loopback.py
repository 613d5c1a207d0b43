"""Workers that share a machine listen on loopback alone. This lists their sockets, and connects to none."""

import ipaddress
import socket
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.helpers import write_notebook
from tests.support.launches import Launch, Process
from trainbook.launchers.layout import Layout, workers_environment

pytestmark = pytest.mark.offline
MEET_AND_PAUSE = """
import os, pathlib, time
from trainbook import workers
workers.connect(use_cpu=True)
assert workers.add_up(1) == [2]
if workers.is_main():
    pathlib.Path("pausing").write_text(str(os.getpid()))
    paused = pathlib.Path("pausing").rename("paused")
    while paused.exists():
        time.sleep(0.05)
workers.add_up(1)
"""
LOCAL_JOB = "from trainbook.clusters import *; submit(JobSpec('mine.ipynb', to='local', nodes=2)).wait()"


@pytest.mark.slow
@pytest.mark.parametrize("way", ["workers", "stand-in nodes"])
def test_every_listening_socket_is_on_loopback(way):
    write_notebook(MEET_AND_PAUSE)
    launch = (
        Launch("mine.ipynb", {}, workers=2) if way == "workers" else Process([sys.executable, "-c", LOCAL_JOB])
    )
    try:
        launch.paused_kernel()
        sockets = [each for member in launch.survivors() for each in member.net_connections("inet")]
        hosts = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
        assert len(hosts) >= 3  # the store, and gloo in each worker
        assert [host for host in hosts if not ipaddress.ip_address(host).is_loopback] == []
        Path("paused").unlink()
        launch.succeed()
    finally:
        Process.kill_all()


@pytest.mark.parametrize("variable", ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"])
def test_the_shells_interface_serves_only_for_several_machines(variable, monkeypatch):
    monkeypatch.setenv(variable, "fabric0")
    monkeypatch.setenv("PET_MASTER_ADDR", "first-node")
    assert workers_environment(Layout(2))[variable] == socket.if_indextoname(1)
    assert workers_environment(Layout(2, nodes=2))[variable] == "fabric0"
