# Wang et al. 2021.
name: loveda
global_batch_size: 16
max_batch_size: 16
trainer: {max_steps: 15000, val_check_interval: 1500}
optimizer: {name: SGD, lr: 0.01, momentum: 0.9, weight_decay: 1.0e-4}
schedule: {name: poly, power: 0.9}
augment: {crop: 512, flip: true, vertical_flip: true}
