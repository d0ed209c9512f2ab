# Your own data, as labelme's JSON.
_target_: segharness.data.labelme.LabelmeData
name: labelme
root: null # the folder with the JSON files, or with train, val and test
classes: null # names, or a file of them; null is labels.txt in the root, or else the shapes' labels, sorted
unlabelled: skip # an image without a JSON file is left out; `empty` scores it as having no objects
task: instance # `semantic` paints the objects into class masks
overlap: null # in class masks, which object is in front: last (the default) or smallest
