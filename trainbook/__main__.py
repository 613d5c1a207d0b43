import sys

from trainbook.cli import main

sys.exit(main())
