_target_: segharness.data.isprs.Potsdam
root: null # the official TIFF files, or mmsegmentation's img_dir and ann_dir
