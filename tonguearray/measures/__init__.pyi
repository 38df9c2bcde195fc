from .lags import coordination as coordination
from .movements import gestures as gestures
from .pipeline import measure as measure
from .tables import summary as summary
