"""Tables and figures for a paper, from stored runs."""
