_target_: segharness.data.loveda.LoveDA
root: null # the official folders or mmsegmentation's; null downloads from Zenodo
domain: all # the domain to score: all, urban or rural
train_domain: all # the domain to train on and to choose the checkpoint by
encoding: official # of the masks: official (1 to 7, 0 ignored) or geoseg (0 to 6, 7 ignored)
prediction_encoding: null # of the masks that model=predictions reads: official or geoseg
mirror: null # another address under which Train.zip, Val.zip and Test.zip lie
