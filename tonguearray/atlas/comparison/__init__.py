"""Compare new speakers, such as patients, with an atlas's own.

Start with `pipeline`. `frames` puts new speakers in the atlas, `norms` describes the normal ones, and
`deviation` measures how far a speaker is from them.
"""
