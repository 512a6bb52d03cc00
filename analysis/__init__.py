"""What a fit means: scores, plots and the report."""
