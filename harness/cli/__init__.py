"""The commands: configs become objects here, and a user's error becomes one message."""
