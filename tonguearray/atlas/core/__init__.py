"""What every stage of an atlas works with.

Start with `subject`: a movie with its own motion, which `intake` finds, and its map from the reference space,
which `registered` adds. `passes` averages the subjects frame by frame, and `groupwise` registers them first.
"""
