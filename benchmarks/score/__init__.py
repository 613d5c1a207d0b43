"""The parts of `time_to_score`: its clock, and how each side trains."""
