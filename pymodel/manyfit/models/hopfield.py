"""A Hopfield network: a memory that completes or corrects patterns of bits."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.base.batch import Values
from manyfit.base.validation import check_number, check_option

_MOST_UNITS = 20_000  # whose weights take 3.2 GB


def _as_array(patterns: ArrayLike) -> Values:
    array = np.asarray(patterns)
    return np.array(array.tolist()) if array.dtype == object else array  # pandas holds text so


class HopfieldMemory:
    """A Hopfield network: a memory that completes or corrects patterns of bits.

    A pattern is a string such as "1000000", or an array of 0s and 1s. A list or a matrix holds
    several. The memory can hold about 0.14 random patterns for each unit.

    Parameters
    ----------
    units : int
        The number of bits in a pattern, at most 20,000.

    Attributes
    ----------
    weights : ndarray of shape (units, units)
        The strength of the connection between each pair of units.

    Examples
    --------
    >>> import manyfit as mf
    >>> memory = mf.HopfieldMemory(7).store(["1000000", "0011100"])
    >>> memory.recall("1000001")
    '1000000'
    """

    def __init__(self, units: int) -> None:
        check_number("units", units, 1, _MOST_UNITS, whole=True)
        self.units = units
        self.clear()

    def __repr__(self) -> str:
        return f"HopfieldMemory(units={self.units})"

    def clear(self) -> Self:
        """Forget every pattern.

        Returns
        -------
        self
            The empty memory.
        """
        # Whole numbers, held as floats for the speed of their products, which stay exact.
        self.weights = np.zeros((self.units, self.units))
        return self

    def store(self, patterns: ArrayLike) -> Self:
        """Add patterns to the memory by Hebb's rule.

        With a pattern's bits as a vector s of -1 and 1, this adds s s' - I to the weights. That
        stores the pattern's inverse too.

        Parameters
        ----------
        patterns : str or array-like
            One pattern or several.

        Returns
        -------
        self
            The memory.
        """
        signs = np.atleast_2d(self._signs(patterns))
        self.weights += signs.T @ signs
        np.fill_diagonal(self.weights, 0)
        return self

    def recall(self, patterns: ArrayLike, update: str = "settle") -> Values | str | list[str]:
        """Find the stored pattern that each given pattern leads to.

        Parameters
        ----------
        patterns : str or array-like
            One pattern or several, which may be corrupted.
        update : {"settle", "once"}, default="settle"
            "settle" updates the units in turn until none changes, and a unit whose inputs sum to 0
            keeps its state. "once" updates all units together a single time, and such a unit
            becomes 0.

        Returns
        -------
        str, list of str or ndarray
            The patterns recalled, in the form in which they were given.
        """
        check_option("update", update, ("settle", "once"))
        given = self._signs(patterns)
        signs = np.atleast_2d(given)
        found = signs @ self.weights if update == "once" else self._settle(signs)
        bits = (found > 0).astype(np.int8)
        if _as_array(patterns).dtype.kind != "U":
            return bits.reshape(given.shape)
        words = ["".join(row) for row in bits.astype(str)]
        return words[0] if given.ndim == 1 else words

    def energy(self, patterns: ArrayLike) -> Any:
        """Give each pattern's energy, which settling never raises.

        Parameters
        ----------
        patterns : str or array-like
            One pattern or several.

        Returns
        -------
        float or ndarray
            -s' W s / 2, for the weights W and the bits s as -1 and 1.
        """
        signs = self._signs(patterns)
        return -(signs @ self.weights * signs).sum(axis=-1) / 2

    def _settle(self, signs: NDArray[np.float64]) -> NDArray[np.float64]:
        # Each flip lowers the energy, so this ends.
        field = signs @ self.weights
        while (field * signs < 0).any():
            for unit in range(self.units):
                flips = np.flatnonzero(field[:, unit] * signs[:, unit] < 0)
                signs[flips, unit] *= -1
                field[flips] += 2 * signs[flips, unit, None] * self.weights[unit]
        return signs

    def _signs(self, patterns: ArrayLike) -> NDArray[np.float64]:
        """Bits as -1 and 1, (units,) or (patterns, units)."""
        bits = _as_array(patterns)
        if bits.dtype.kind == "U":
            for word in bits.ravel().tolist():
                if len(word) != self.units or word.strip("01"):
                    raise ValueError(f"a pattern must be {self.units} 0s and 1s, not {word!r}")
            digits = np.array([list(word) for word in bits.ravel()])
            bits = (digits == "1").reshape(*bits.shape, self.units)
        if bits.ndim not in (1, 2) or bits.shape[-1] != self.units:
            raise ValueError(f"patterns have shape {bits.shape}, but each needs {self.units} bits")
        if not np.isin(bits, (0, 1)).all():
            raise ValueError("patterns must hold only 0 and 1")
        return np.where(bits == 1, 1.0, -1.0)
