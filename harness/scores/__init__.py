"""Records to scores. Needs numpy only."""
