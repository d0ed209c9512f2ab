"""`segharness predict`: a model on images without labels."""
