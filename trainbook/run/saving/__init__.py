"""A trained model as a folder that is known to load again and to give the same answers."""
