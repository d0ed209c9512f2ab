"""Plain modules and their loaders. The harness reaches them through `_target_` alone."""
