"""Notice landmarks of another speaker, or from another probe position, than a model was made for.

Names decide where the data has them, since two speakers' landmarks can lie in the same place under tongues of
quite different shape. Where the names agree or are absent, the landmarks' position is all there is to go by.
"""

import numpy as np
import pandas as pd
import xarray as xr

from tonguearray.contours.core import inputs
from tonguearray.contours.core.geometry import radius, regress, speaker_covariance
from tonguearray.contours.model.dataset import ContourModel, Source
from tonguearray.errors import InputError
from tonguearray.names import as_label, plain

# Strangeness is a squared Mahalanobis distance for each coordinate. A speaker's own recordings, even of one
# vowel, stay under about 4.
_FAMILIAR, _STRANGE, _REFUSED = 0.3, 3.0, 7.0
_FAR = 0.18  # of the tongue's radius, so 5 mm
_ENOUGH = 20  # frames: fewer may just be unusual ones


def sources_of(array: xr.DataArray) -> tuple[Source, ...]:
    """Return each subject's name with each of its sessions. What the data does not name is empty."""
    names, sessions = inputs.subjects(array), inputs.sessions(array).variable
    rows = sessions.set_dims({"subject": len(names), **sessions.sizes}).values.reshape(len(names), -1)
    named = (sorted({*map(_text, pd.unique(row))} - {""}) or [""] for row in rows)
    return tuple((name, session) for name, own in zip(names, named, strict=True) for session in own)


def is_stranger(model: ContourModel, subject: str, session: object) -> bool:
    """Whether both the model and the data name a subject, or a session, and the names differ."""
    subject, session = plain(subject), _text(session)
    own = [theirs for name, theirs in model.sources if not name or not subject or plain(name) == subject]
    return bool(model.sources) and not any(not theirs or session in ("", theirs) for theirs in own)


def widening(
    model: ContourModel, landmarks: np.ndarray, subject: str, sessions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's factor on the variance, and the variance to add; or refuse what is far off."""
    codes, names = pd.factorize(sessions, use_na_sentinel=False)
    named = np.array([is_stranger(model, subject, session) for session in names])[codes]
    share = np.where(named, 1.0, _share_by_position(model, landmarks, subject))[:, None, None]
    if not share.any():
        return 1 + share, share
    # Two speakers differ by twice the variance of either one about the average tongue.
    anatomy = 2 * np.diag(regress(speaker_covariance(model.mean), model.given)[1]).clip(0)
    return 1 + share, share**2 * anatomy.reshape(model.mean.shape)


def _share_by_position(model: ContourModel, landmarks: np.ndarray, subject: str) -> float:
    """Return how much of a stranger's band is due, from 0 to 1.

    The middle of many varied frames should lie where that of the training frames did. A single frame, or
    many frames of one sound, may lie further off.
    """
    if len(landmarks) == 0:
        return 0.0
    values, expected = landmarks.reshape(len(landmarks), -1), model.mean.ravel()[model.given]
    centre, size = np.median(values, axis=0), len(expected)
    variety = np.median(model.novelty(values - centre + expected)) / size
    strangeness = model.novelty(centre[None])[0] / size - 1.5 * max(1 - variety, 0)
    distance = np.linalg.norm((centre - expected).reshape(landmarks.shape[1:]), axis=1).mean()
    far = _FAR * radius(model.mean) * (1 + 4 / model.frames)  # a few frames show the usual place poorly
    if strangeness > _REFUSED and distance > far and len(values) >= _ENOUGH:
        raise InputError(
            f"the landmarks{subject and f' of {subject}'} lie {distance:.0f} mm from where the model has "
            "seen them, so this is another speaker, or the probe or head was placed differently. First adapt "
            "the model, with `tonguearray contours adapt MODEL STORE -o ADAPTED`, or choose the model's own "
            "speaker with --subject"
        )
    return float(np.clip((strangeness - _FAMILIAR) / (_STRANGE - _FAMILIAR), 0, 1))


def _text(value: object) -> str:
    return "" if pd.isna(value) else plain(as_label(value))  # type: ignore[call-overload]
