"""Whole jobs that are built on the engine, one folder each."""
