# ESPNet, at the depth of its authors' CamVid weights.
_target_: espnet.ESPNet
p: 2 # ESP blocks at 1/4 of the image's size
q: 8 # and at 1/8
