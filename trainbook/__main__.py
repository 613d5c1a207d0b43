"""The command as a process of its own: `trainbook`, or `python -m trainbook`."""

import sys

from trainbook import cli
from trainbook.launchers import start_up


def main() -> int:
    start_up.hasten()
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
