"""What was said, and when.

Start with `recording`, which reads a recording's label and sound files and packs them into a dataset's
variables. `labels` reads tiers, with `documents` and `label_tables`. `sound` reads audio, and `stimuli`
joins a table.
"""
