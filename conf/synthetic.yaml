# Synthetic pairs to mix into training.
dataset:
  synthetic:
    root: null
    name: null
