"""What differs between kinds of dataset. `registry.py` lists the tasks, and each has a folder."""
