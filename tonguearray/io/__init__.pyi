from .cine import read_cine as read_cine
from .volume import read_volume as read_volume
from .volume import write_volume as write_volume
from .cine_import import import_cine as import_cine
from .tidy import long_table as long_table
from .tidy import write_csv as write_csv
from .traces.contours import read_contours as read_contours
from .traces.ema import read_ema as read_ema
