# Sauder et al. 2025. Images are resized as the protocol resizes them. Their giant run has a global batch of 8.
# Their config gives the backbone's factor, though their code applies it to no parameter; see docs/how-to/reproduce.md.
name: coralscapes_dinov2_dpt
global_batch_size: 16
max_batch_size: 8
trainer: {max_epochs: 1000, check_val_every_n_epoch: 5}
optimizer: {name: AdamW, lr: 5.0e-5, weight_decay: 0.01, backbone_lr_factor: 0.1}
schedule: {name: linear}
augment: {crop: 518, flip: true}
