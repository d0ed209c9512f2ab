# inference=tiled inference.window=512 inference.stride=384
mode: tiled
