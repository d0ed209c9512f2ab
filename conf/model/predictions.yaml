# Predictions that another tool wrote.
_target_: segharness.inference.predictor.PredictionFiles
family: predictions
path: null # a folder of masks in the dataset's own values, or a COCO results file
resize: false # stretch masks of another size to the labels' size
encoding: null # for masks in other values: indices, plus_one, minus_one, a name of the dataset's, or a value for each class
