_target_: segharness.data.coralscapes.Coralscapes
root: null # the official folders or a Parquet snapshot; null is the Hub
revision: null
