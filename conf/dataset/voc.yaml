_target_: segharness.data.voc.PascalVOC
root: null # VOCdevkit/VOC2012
sbd: false # true also trains on the masks in SegmentationClassAug
