"""What happens to an image between loading and predicting."""
