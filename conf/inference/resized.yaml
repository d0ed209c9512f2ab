# inference=resized inference.size=[518,1036]
mode: resized
