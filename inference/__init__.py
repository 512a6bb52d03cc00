"""How a model is fitted, and the Fit that records the result."""
