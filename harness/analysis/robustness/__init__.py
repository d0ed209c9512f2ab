"""Robustness runs, from their stored records: the scores, the report, and comparisons."""
