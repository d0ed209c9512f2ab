# dataset.class_map=coralscapes_health: the 39 classes of Coralscapes as live, bleached and dead coral, and the rest.
live:
  - other coral alive
  - massive/meandering alive
  - millepora
  - branching alive
  - acropora alive
  - turbinaria
  - table acropora alive
  - pocillopora alive
  - stylophora alive
  - meandering alive
bleached:
  - other coral bleached
  - massive/meandering bleached
  - branching bleached
  - meandering bleached
dead:
  - other coral dead
  - branching dead
  - massive/meandering dead
  - table acropora dead
  - meandering dead
other:
  - seagrass
  - trash
  - sand
  - human
  - transect tools
  - fish
  - algae covered substrate
  - other animal
  - unknown hard substrate
  - background
  - dark
  - transect line
  - rubble
  - clam
  - sea cucumber
  - sponge
  - anemone
  - sea urchin
  - crown of thorn
  - dead clam
