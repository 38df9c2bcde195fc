"""The common space of a cohort: one template, and one map from it to each speaker.

Start with `template`. `mean_grid` chooses the pose, size and voxels of that space, and `placement`
puts other recordings on a finished template.
"""
