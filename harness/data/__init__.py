"""Files to samples: one DataModule per dataset."""
