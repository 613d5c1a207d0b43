"""Ways to start a notebook's workers. Nothing that a notebook imports depends on them."""
