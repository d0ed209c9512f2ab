"""The shipped Hydra configs."""
