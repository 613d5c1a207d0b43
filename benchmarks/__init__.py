"""Measurements of speed and memory. Run each as a module, from the repository's root."""
