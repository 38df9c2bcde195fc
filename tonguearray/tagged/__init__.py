"""Motion and strain from tagged MRI.

Start with `pipeline`. `inputs` matches the stores, `pattern` finds the tags, `agreement` lines the movies up,
and `following` takes one subject through its frames. There each movie (`views`) gives a data term, and
`solver` minimises their sum.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
