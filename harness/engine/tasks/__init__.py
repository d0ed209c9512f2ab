"""What differs between kinds of dataset. Each task is a module of this package, named as `data.task`."""
