"""Synthetic data: its distribution check, and the study of whether it helps."""
