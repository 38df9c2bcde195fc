"""The kinds of dataset. One table, in `kinds`, drives validation, encoding and the format page."""

from tonguearray.schema.kinds import KINDS as KINDS
from tonguearray.schema.validation import require as require
from tonguearray.schema.validation import validate as validate
