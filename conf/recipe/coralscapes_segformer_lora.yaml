# Sauder et al. 2025. Their B5 run has a global batch of 4 and an alpha of 128.
name: coralscapes_segformer_lora
global_batch_size: 8
max_batch_size: 2
trainer: {max_epochs: 1000, check_val_every_n_epoch: 5}
optimizer: {name: AdamW, lr: 6.0e-4, weight_decay: 0.01}
schedule: {name: linear}
augment: {scale: [1, 2], crop: 1024, flip: true}
lora: {rank: 128, alpha: 32, dropout: 0.1, bias: lora_only}
