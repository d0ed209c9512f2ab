"""The harness's scores as torchmetrics metrics, for a loop of the user's own."""
