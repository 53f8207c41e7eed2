"""The finished model: loading it, predicting with it, and exporting it."""
