"""What a run stores: its folder, its journal and its examples."""
