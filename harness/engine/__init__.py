"""Evaluation on Lightning, in one process or many."""
