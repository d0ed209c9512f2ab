"""Starting a job: through Hydra, in processes of its own, and as part of a sweep."""
