# A general start for fine-tuning a semantic model.
name: semantic
global_batch_size: 8
max_batch_size: 8
trainer: {max_epochs: 50}
optimizer: {name: AdamW, lr: 6.0e-4, weight_decay: 0.01, backbone_lr_factor: 0.1}
schedule: {name: linear, warmup: 0.05}
augment: {scale: [0.75, 1.5], crop: 512, flip: true, colour: 0.2}
