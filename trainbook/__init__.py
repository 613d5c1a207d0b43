"""The plumbing under trainbook's notebooks. docs/architecture.md lists the public names.

Nothing is imported here, so that the command line starts without torch.
"""

__version__ = "0.1.0.dev0"
