# inference=tiled inference.window=512 inference.stride=384
# For instances, an overlap wider than an object lets some tile see it whole.
mode: tiled
