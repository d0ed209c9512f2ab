# segharness audit dataset=coralscapes dataset.root=DIR
# It takes the overrides of `evaluate`, and passes over those that concern the model.
defaults:
  - evaluate
  - _self_

copies:
  similarity: 0.8 # from which two images of different splits are reported
