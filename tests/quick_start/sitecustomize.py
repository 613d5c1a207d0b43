"""Trims start-up and exit in the hundreds of Python processes that the tests start, by way of PYTHONPATH.

test_installs.py runs without it, as users do.
"""

import atexit
import gc
import sys

# jsonschema imports this where JupyterLab has installed it, and it compiles grammars that no notebook schema uses.
sys.modules["rfc3987_syntax"] = None

# Importing torch and transformers makes millions of objects, which the collector would scan over and over.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
