"""Whether the tongue differs between conditions or groups, and where and when: one engine for every kind.

Start with `pipeline`. It turns any data into `observations`, applies the rules of `design` to their
`columns`, and sets up two `stages` of `regression`. The `engine` runs `estimates` and the `rotation` test
over blocks of places, and `words` tells the finding.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
