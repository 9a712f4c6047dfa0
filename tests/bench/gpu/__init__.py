"""`./dev gpu-check`, which runs from the bundle on a machine with a GPU."""
