from .adaptation import adapt as adapt
from .evaluation import evaluate as evaluate
from .placement import place_landmarks as place_landmarks
from .prediction import fill as fill
from .prediction import predict as predict
from .preparation import prepare as prepare
from .training import fit as fit
