# Predictions that another tool wrote.
_target_: segharness.inference.predictor.PredictionFiles
family: predictions
path: null # a folder of masks, class scores, YOLO text or id masks, or a COCO results file
resize: false # stretch masks or class scores of another size to the labels' size
encoding: null # for other values or category ids: indices, plus_one, minus_one, a name of the dataset's, or a value for each class
scores: null # what .npy and .npz files hold, where they cannot show it: probabilities or logits
background: null # of id masks: a value or a colour; 0 if not given
binary: null # for id masks whose regions all have one value: components or one_object
