"""Each notebook's training beside the stock recipes. `benchmarks.training_speed` runs them."""
