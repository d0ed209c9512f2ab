"""The run folder and what is shown from it. Needs no torch."""
