# Sauder et al. 2025.
name: coralscapes_unetplusplus
global_batch_size: 16
max_batch_size: 8
trainer: {max_epochs: 1000, check_val_every_n_epoch: 5}
optimizer: {name: SGD, lr: 0.01, momentum: 0.99, weight_decay: 3.0e-5}
schedule: {name: poly, power: 0.9}
loss: {cross_entropy: 1, dice: 1}
augment: {crop: 512, flip: true}
