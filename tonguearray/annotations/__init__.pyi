from .cutting import cut as cut
from .sampling import tokens as tokens
from .stimuli import UnmatchedWarning as UnmatchedWarning
from .stimuli import join as join
from .tiers import intervals as intervals
from .tiers import shift as shift
