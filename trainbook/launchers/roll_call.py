"""A connection between the first node and each other one, made before torchrun starts and held until it ends.

torchrun alone would let a restarted node join the store of the attempt that it left, and a survivor would notice a
lost node only at a timeout of many minutes.
"""

import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from trainbook.errors import TrainbookError
from trainbook.launchers.layout import Layout

WAIT_SECONDS = 3600  # a pod may have to wait for a new machine, and then for its image
_HELLO, _GO, _DONE = b"trainbook\n", b"g", b"d"


class RollCall:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._peers: dict[int, socket.socket] = {}
        self._is_broken = False

    def gather(self, give_up: Callable[[], bool] = lambda: False) -> bool:
        """Wait until every node is here. False if `give_up` said so first."""
        if self.layout.nodes == 1:
            return True
        address = os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"])
        deadline = time.monotonic() + WAIT_SECONDS

        def keeps_waiting() -> bool:
            if time.monotonic() > deadline:
                raise TrainbookError(
                    f"The {self.layout.nodes} nodes did not all reach {address[0]}:{address[1]} within "
                    f"{WAIT_SECONDS // 60} minutes. Check that each has started, and may reach the others."
                )
            return not give_up()

        return (self._call if self.layout.is_first_node else self._answer)(address, keeps_waiting)

    def has_lost_a_node(self) -> bool:
        for rank in self._those_with_news():
            with self._peers.pop(rank) as peer:
                self._is_broken |= _receive(peer, 1) != _DONE
        return self._is_broken

    def leave(self, done: bool) -> None:
        """Unless this node is `done`, the others take it for lost."""
        while self._peers:
            with self._peers.popitem()[1] as peer, suppress(OSError):
                peer.sendall(_DONE * done)

    def _call(self, address: tuple[str, int], keeps_waiting: Callable[[], bool]) -> bool:
        with _listen(*address) as server:
            while len(self._peers) < self.layout.nodes - 1:
                if not keeps_waiting():
                    return False
                with suppress(OSError):
                    peer = _watched(server.accept()[0])
                    peer.sendall(_HELLO)
                    answer = _receive(peer, len(_HELLO) + 4)
                    if answer.startswith(_HELLO):
                        self._peers[int.from_bytes(answer[len(_HELLO) :])] = peer
                for rank in self._those_with_news():  # it left again
                    self._peers.pop(rank).close()
        # Only now, with the port free for torchrun.
        for peer in self._peers.values():
            with suppress(OSError):
                peer.sendall(_GO)
        return True

    def _answer(self, address: tuple[str, int], keeps_waiting: Callable[[], bool]) -> bool:
        while keeps_waiting():
            with suppress(OSError):  # the first node has no address or no listener yet
                self._peers[0] = first = _watched(socket.create_connection(address, timeout=5))
                if _receive(first, len(_HELLO)) == _HELLO:
                    first.sendall(_HELLO + self.layout.node_rank.to_bytes(4))
                    while not select.select([first], [], [], 1)[0]:
                        if not keeps_waiting():
                            return False
                    if _receive(first, 1) == _GO:
                        return True
            self.leave(done=False)
            time.sleep(0.5)
        return False

    def _those_with_news(self) -> list[int]:
        readable = select.select(list(self._peers.values()), [], [], 0)[0]
        return [rank for rank, peer in self._peers.items() if peer in readable]


def _listen(host: str, port: int) -> socket.socket:
    try:
        if host == "127.0.0.1":
            server = socket.create_server((host, port))
        elif socket.has_dualstack_ipv6():
            server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        else:
            server = socket.create_server(("", port))
    except OSError as error:
        raise TrainbookError(f"Cannot listen on port {port}: {error.strerror}. Free it, and try again.") from None
    server.settimeout(1)
    return server


def _watched(peer: socket.socket) -> socket.socket:
    """A machine that loses power closes nothing, so ask after it: its silence counts in about 90 seconds."""
    peer.settimeout(5)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}.items():
        if hasattr(socket, option):
            peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return peer


def _receive(peer: socket.socket, count: int) -> bytes:
    """Fewer bytes if the other side has gone or says nothing."""
    received = b""
    with suppress(OSError):
        while len(received) < count and (more := peer.recv(count - len(received))):
            received += more
    return received
