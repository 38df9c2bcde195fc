"""Align the speakers in time, so that an atlas frame shows the same moment of everyone's speech.

Start with `alignment`. `signals` measures what is aligned, by default the scores of `shape_basis`.
`labels` reads the words and phones, where there are any.
"""
