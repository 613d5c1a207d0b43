"""What each pod runs. When another node is lost, this one waits for it to come back, and they resume together."""

import itertools
import signal
import sys
from collections.abc import Sequence

from trainbook.clusters.order import Order
from trainbook.errors import TrainbookError
from trainbook.launchers import gallery, start_up
from trainbook.launchers.ending import conclude
from trainbook.launchers.layout import Layout
from trainbook.launchers.local import Outcome, launch
from trainbook.launchers.roll_call import RollCall
from trainbook.storage.run_folder import RunFolder

FRUITLESS_ATTEMPTS = 3  # in a row with no new checkpoint: then the network itself is at fault


def main(arguments: Sequence[str]) -> int:
    # As a container's first process, it would otherwise ignore the signal while it waits.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        return _carry_out(Order.from_arguments(arguments))
    except TrainbookError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def _carry_out(order: Order) -> int:
    layout, folder = Layout.from_environment(order.workers), RunFolder(order.folder)
    gallery.embed_pictures(order.notebook, *{path.parent for path in gallery.notebooks().values()})
    fruitless = 0
    for attempt in itertools.count():
        checkpoints = folder.sealed_checkpoints()
        if layout.nodes > 1:
            waiting = "A node was lost. Waiting" if attempt else "Waiting"
            print(f"{waiting} for all {layout.nodes} nodes. This is node {layout.node_rank}.", flush=True)
        outcome = _attempt(order, layout, folder)
        fruitless = fruitless + 1 if checkpoints == folder.sealed_checkpoints() else 0
        if not outcome.lost_peer or fruitless >= FRUITLESS_ATTEMPTS:
            break
    conclude(outcome, folder if layout.is_first_node else None, order.values)
    return outcome.exit_code


def _attempt(order: Order, layout: Layout, folder: RunFolder) -> Outcome:
    roll_call, done = RollCall(layout), False
    try:
        if folder.is_finished or not roll_call.gather(give_up=lambda: folder.is_finished):
            # The others may have succeeded and gone for good. What is left, the first node can do alone.
            if not layout.is_first_node:
                return Outcome(0, None)
            return launch(order.notebook, order.parameters, Layout(1), folder)
        own_folder = folder if layout.is_first_node else None
        outcome = launch(
            order.notebook, order.parameters, layout, own_folder, has_lost_peer=roll_call.has_lost_a_node
        )
        done = outcome.exit_code == 0
        return outcome
    finally:
        roll_call.leave(done)


if __name__ == "__main__":
    start_up.hasten()
    sys.exit(main(sys.argv[1:]))
