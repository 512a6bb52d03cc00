"""Files and DataFrames to one validated Log."""
