# Sauder et al. 2025.
name: coralscapes_deeplabv3plus
global_batch_size: 16
max_batch_size: 8
trainer: {max_epochs: 1000, check_val_every_n_epoch: 5}
optimizer: {name: SGD, lr: 0.001, momentum: 0.9, weight_decay: 1.0e-4}
schedule: {name: poly, power: 0.9}
augment: {scale: [0.75, 2], crop: 768, flip: true}
