"""Generated datasets for the demos and the tests."""
