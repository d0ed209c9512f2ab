# Sauder et al. 2025. Images are resized as the protocol resizes them. Their giant run has a global batch of 8.
name: coralscapes_dinov2_dpt_lora
global_batch_size: 16
max_batch_size: 8
trainer: {max_epochs: 1000, check_val_every_n_epoch: 5}
optimizer: {name: AdamW, lr: 5.0e-4, weight_decay: 0.01}
schedule: {name: linear}
augment: {crop: 518, flip: true}
lora: {rank: 128, alpha: 32, dropout: 0.1, bias: lora_only}
