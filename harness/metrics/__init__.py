"""A prediction and its sample to a record, on the model's device."""
