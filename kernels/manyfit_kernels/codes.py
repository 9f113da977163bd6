"""Integer codes that both backends share with the C header."""

from enum import IntEnum


class Status(IntEnum):
    """Bits of a replicate's status. Zero is an ordinary fit."""

    OK = 0
    REGULARISED = 1  # a covariance was singular and has been regularised
    CLASS_ABSENT = 2  # some class has no weight, and is never predicted
    UNCONVERGED = 4  # stopped by the limit on iterations
    SINGULAR = 8  # a matrix was singular and regularising was not allowed
    NONFINITE = 16  # NaN or infinity in the data, or a negative weight
    NO_ROWS = 32  # every weight is zero
    FAILED = SINGULAR | NONFINITE | NO_ROWS


class Purpose(IntEnum):
    """The second word of the random key, so that draws for different ends are independent."""

    RESAMPLE = 0
    SPLIT = 1
    START = 2
    VALIDATION = 3
    PERMUTATION = 4
    TUNING = 5


MAX_CLASSES = 32767  # predicted classes are int16
NO_CLASS = -1  # the prediction for a row that is rejected or not scored, or of a failed fit
