"""Upkeep of the repository. Run each as a module, from its root."""
