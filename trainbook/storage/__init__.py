"""Files: the run folder, the cache, publishing, and text, JSON and YAML within limits. No torch is imported."""
