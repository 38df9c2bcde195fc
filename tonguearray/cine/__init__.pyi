from .reconstruction import reconstruct as reconstruct
