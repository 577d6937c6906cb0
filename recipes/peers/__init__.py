"""Our methods against other front ends that install with pip."""
