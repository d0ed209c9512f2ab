# SAM and SAM 2, from a Hub id or a folder. docs/configuration.md explains the keys.
_target_: segharness.models.sam.load_sam
weights: null # such as facebook/sam2.1-hiera-tiny
revision: null
prompt: grid # or boxes or points, which come from the ground truth
points_per_batch: 16
# These apply to the grid.
points_per_side: null # 32
pred_iou_thresh: null # 0.88 for SAM, 0.8 for SAM 2
stability_score_thresh: null # 0.95
box_nms_thresh: null # 0.7
max_detections: null # no cap
