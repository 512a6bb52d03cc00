"""What is believed: the BKT family, its likelihood, its priors and simulation from it."""
