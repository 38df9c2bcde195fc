from .doubts import advice as advice
from .reconstruction import reconstruct as reconstruct
from .segmentation import segment as segment
from .surface import surface_contours as surface_contours
