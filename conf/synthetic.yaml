# Synthetic pairs to mix into training. docs/configuration.md explains each key.
dataset:
  synthetic:
    use: true # false leaves the pairs out, as the real arms of a study do
    root: null # a folder with images/ and masks/, or a Parquet snapshot
    name: null # a Hub dataset
    count: null # how many pairs; with neither count nor ratio, all of them
    ratio: null # pairs for each real training image, or for each domain, as in {rural:0.5,urban:1}
    domain: auto # those of the real training images; or all, or a name
    seed: 0 # decides which pairs a count or a ratio takes
    config: null
    revision: null
    split: train
    image_column: image
    mask_column: null
    domain_column: domain
    layout: auto # `table` reads a Hub dataset through its columns, even if its folders pair by name
