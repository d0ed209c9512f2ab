_target_: segharness.data.cityscapes.Cityscapes
root: null # holds leftImg8bit and gtFine
