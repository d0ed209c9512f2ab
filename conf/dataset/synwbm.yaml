_target_: segharness.data.mushrooms.SynWBM
root: null # a Parquet snapshot; null is the Hub
config: all # blender, sdxl or all
revision: null
background: 0
binary: refuse
