"""Scoring a model under many corruptions in one pass over the images."""
