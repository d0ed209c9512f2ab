_target_: segharness.data.mushrooms.M18K
root: null # the Roboflow COCO export, from the link at github.com/abdollahzakeri/m18k
variety: white # the white button images, or `all`
