# Sauder et al. 2025. Their B5 runs have a global batch of 4.
name: coralscapes_segformer
global_batch_size: 8
max_batch_size: 2
trainer: {max_epochs: 1700, check_val_every_n_epoch: 5}
optimizer: {name: AdamW, lr: 6.0e-5, weight_decay: 0.01}
schedule: {name: linear}
augment: {scale: [1, 2], crop: 1024, flip: true}
