# SegFormer, from a Hub id, a folder or a weights file.
_target_: segharness.models.segformer.load_segformer
family: segformer
weights: null
revision: null
size: b2 # b0 to b5; used only without weights
fold_head: true # false runs the stock head of transformers
fast_encoder: true # false runs the stock encoder
