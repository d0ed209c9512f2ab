"""What each rank does for a job: build the objects of its config, and run them."""
