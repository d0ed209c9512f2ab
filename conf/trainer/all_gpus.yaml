# Every visible GPU.
accelerator: cuda
devices: -1
