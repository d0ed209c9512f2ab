# The published recipe for the dataset and the model, else the general one for the task.
name: auto
