import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.launches import free_ports, wait_until
from trainbook.errors import TrainbookError
from trainbook.launchers import roll_call
from trainbook.launchers.layout import Layout
from trainbook.launchers.roll_call import RollCall

pytestmark = pytest.mark.offline


@pytest.fixture
def port(monkeypatch):
    (number,) = free_ports(1)
    monkeypatch.setenv("PET_MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("PET_MASTER_PORT", str(number))
    return number


@pytest.fixture
def nodes(port):
    three = [RollCall(Layout(1, 3, rank)) for rank in range(3)]
    yield three
    for node in three:
        node.leave(done=True)


@pytest.mark.parametrize("done", [True, False])
def test_a_node_that_leaves_unfinished_is_missed(nodes, port, done):
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(RollCall.gather, nodes))
    socket.create_server(("127.0.0.1", port)).close()  # as torchrun does next
    assert not any(node.has_lost_a_node() for node in nodes)
    nodes[2].leave(done)
    assert nodes[0].has_lost_a_node() != done
    nodes[0].leave(done)
    assert nodes[1].has_lost_a_node() != done


def test_a_restarted_node_says_nothing_to_the_store_of_the_last_attempt(nodes, port):
    with ThreadPoolExecutor(3) as pool:
        with socket.create_server(("127.0.0.1", port)) as old_store:
            early = pool.submit(nodes[1].gather)
            with old_store.accept()[0] as visitor:
                visitor.shutdown(socket.SHUT_WR)
                assert visitor.recv(1) == b""
        assert all(pool.map(RollCall.gather, [nodes[0], nodes[2]]))
        wait_until(early.done, 10)
        assert early.result()


def test_a_node_that_never_comes_is_explained(nodes, monkeypatch):
    monkeypatch.setattr(roll_call, "WAIT_SECONDS", 0.1)
    with pytest.raises(TrainbookError, match="3 nodes did not all reach"):
        nodes[0].gather()
