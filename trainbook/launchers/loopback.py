"""torchrun, for workers that are all on this machine.

Its own store listens on every interface, whatever address it is given. So this opens one on loopback first, and
torchrun finds it there: stores of one process that are `multi_tenant` share the server on their port.
"""

import os
import socket

from trainbook.launchers import start_up


def main() -> None:
    start_up.hasten()
    from torch.distributed import TCPStore, run

    host = os.environ["PET_MASTER_ADDR"]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, int(os.environ["PET_MASTER_PORT"])), family=family)
    port = server.getsockname()[1]
    os.environ["PET_MASTER_PORT"] = str(port)
    _store = TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=server.detach())
    run.main()


if __name__ == "__main__":
    main()
