"""The audit of a dataset, which needs no model."""
