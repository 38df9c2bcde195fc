from .cine import read_cine as read_cine
from .volume import read_volume as read_volume
from .volume import write_volume as write_volume
from .cine_import import import_cine as import_cine
