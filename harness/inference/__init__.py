"""Images to predictions."""
