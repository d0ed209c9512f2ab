# A general start for fine-tuning an instance model.
name: instance
global_batch_size: 4
max_batch_size: 4
trainer: {max_epochs: 50, gradient_clip_val: 5.0}
optimizer: {name: AdamW, lr: 5.0e-4, weight_decay: 0.01, backbone_lr_factor: 0.2}
schedule: {name: cosine, warmup: 0.05}
augment: {flip: true, colour: 0.2}
