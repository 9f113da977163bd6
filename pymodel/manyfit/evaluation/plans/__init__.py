"""Plans: how a table is resampled, and what is estimated from the refits."""
