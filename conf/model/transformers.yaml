# Any semantic-segmentation checkpoint of transformers, from a Hub id or a folder.
_target_: segharness.models.transformers_semantic.load_transformers
family: transformers
weights: null
revision: null
