"""`predict`: label new texts or images with a finished run's saved model, and write `predictions.csv`."""
