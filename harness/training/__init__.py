"""Fine-tuning on Lightning."""
