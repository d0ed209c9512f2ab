"""Evaluate segmentation models on published protocols, with error bars."""
