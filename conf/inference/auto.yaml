# The published protocol for the dataset and the model, else whole images.
mode: auto
