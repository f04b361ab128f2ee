"""The thresholds that follow from the floating types in play."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    """Bits of the floating types: of the predictors, of the result, and of the arithmetic."""

    data: int | tuple[int, ...] = 64  # or of each predictor
    result: int = 64
    work: int = 64

    @property
    def data_noise(self) -> list[float]:
        """How far, relatively, storage may have moved the predictors: all alike, or each."""
        return [
            _EPSILON[bits] for bits in (self.data if isinstance(self.data, tuple) else [self.data])
        ]

    @property
    def epsilon(self) -> float:
        """The spacing of the working numbers near one."""
        return _EPSILON[self.work]

    @property
    def gram_noise(self) -> float:
        """The relative length below which wide sums of squares cannot tell a vector from zero."""
        return 1e-13 if self.work == 64 else 2e-6

    @property
    def wide_noise(self) -> float:
        """The relative error of a short calculation on wide numbers."""
        return 64 * self.epsilon**2

    @property
    def max_amplification(self) -> float:
        """How much a fit may magnify rounding errors before it needs wide numbers."""
        if self.work == 32:
            return 3e3
        return 2e5 if self.result == 64 else 1e7

    @property
    def max_norm(self) -> float:
        """Norms up to this, and down to its reciprocal, square with digits to spare."""
        return 1e125 if self.work == 64 else 1e14


_EPSILON = {16: 2.0**-10, 32: 2.0**-23, 64: 2.0**-52}
