"""The kind that holds tokens. Its main variables take their dimensions from the data that it was made of."""

from functools import partial

from tonguearray.schema.spec import SUBJECT, Variable, index

_token = partial(Variable, ("subject", "token"), coordinate=True)

TOKENS = {
    **SUBJECT,
    **index("token", "Token number within the subject"),
    "recording": _token("text", "The recording that holds the token"),
    "label": _token("text", "Its label"),
    "start": _token("float64", "When it starts; NaN for padding", "s"),
    "end": _token("float64", "When it ends", "s"),
    "duration": _token("float64", "How long it lasts; NaN for a single frame, or without times", "s"),
    "previous": _token("text", "The label just before it on its tier", required=False),
    "following": _token("text", "The label just after it", required=False),
    "parent": _token("text", "The label of the tier above, such as the word", required=False),
}
STEP = index("step", "Share of the token that has passed, 0 to 1", "float64", required=False)
