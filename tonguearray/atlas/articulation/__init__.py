"""The main patterns of movement in running speech. Start with `pipeline`; `fitting` holds the PCA."""
