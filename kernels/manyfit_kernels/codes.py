"""Integer codes that both backends share with the C header."""

from enum import IntEnum


class Status(IntEnum):
    """The bits of the status that a kernel returns for each fit.

    A fit that fails raises no exception and does not affect the rest of its batch. Test its status
    with ``&``.

    Attributes
    ----------
    OK
        0: an ordinary fit.
    REGULARISED
        1: the fit had no single solution, as with a singular covariance, and was regularised.
    CLASS_ABSENT
        2: some class has no training rows, and is never predicted.
    UNCONVERGED
        4: the iterations stopped before they converged.
    SINGULAR
        8: a matrix was singular, and regularising it was not allowed.
    NONFINITE
        16: the data hold NaN or infinity, or a weight is negative.
    NO_ROWS
        32: every weight is zero.
    FAILED
        The last three bits together. Any of them means that the fit cannot be used.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit_kernels import Status
    >>> status = np.array([Status.OK, Status.REGULARISED, Status.SINGULAR])
    >>> status & Status.FAILED != 0
    array([False, False,  True])
    """

    OK = 0
    REGULARISED = 1  # a covariance was singular and has been regularised
    CLASS_ABSENT = 2  # some class has no weight, and is never predicted
    UNCONVERGED = 4  # stopped by the limit on iterations
    SINGULAR = 8  # a matrix was singular and regularising was not allowed
    NONFINITE = 16  # NaN or infinity in the data, or a negative weight
    NO_ROWS = 32  # every weight is zero
    FAILED = SINGULAR | NONFINITE | NO_ROWS


class Purpose(IntEnum):
    """What a set of random numbers is for.

    It is part of the generator's key, so draws for different purposes are independent even though
    they share a seed and a replicate number.

    Attributes
    ----------
    RESAMPLE
        Bootstrap samples and simulated tables.
    SPLIT
        Folds and holdout splits.
    START
        Starting weights.
    VALIDATION
        The inner split on which training stops early.
    PERMUTATION
        The shuffles of a permutation test.
    TUNING
        The inner folds on which settings are chosen.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit_kernels import Purpose, get_backend
    >>> replicates = np.arange(1, dtype=np.uint32)
    >>> print(get_backend().shuffled_ranks(0, replicates, 5, None, Purpose.SPLIT))
    [[0 1 2 4 3]]
    """

    RESAMPLE = 0
    SPLIT = 1
    START = 2
    VALIDATION = 3
    PERMUTATION = 4
    TUNING = 5


MAX_CLASSES = 32767  # predicted classes are int16
NO_CLASS = -1  # the prediction for a row that is rejected or not scored, or of a failed fit
