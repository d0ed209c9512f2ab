# The Inception-v3 of torch-fidelity, whose FID and KID compare with papers.
_target_: segharness.models.features.load_inception
family: features
weights: null # a local file; null downloads the published weights
