"""The normal distribution over vectors."""

from collections.abc import Sequence
from typing import ClassVar

from .. import linalg
from .._array import namespace as xp
from .._array.mixed_precision import full_precision
from .._array.operands import TensorLike
from .._tracing import Tensor
from ._distribution import LOG_TAU
from ._family import Constraint, Family, one_of, parameter

_VECTOR = Constraint("numbers", lambda x: (x == x).all(-1), axes=1)
_MATRIX = Constraint("", lambda x: x, axes=2)  # see `_requirements`


def half_log_det(factor: Tensor) -> Tensor:
    return xp.log(linalg.diagonal(factor)).sum(-1)


def squared_distance(factor: Tensor, x: Tensor) -> Tensor:
    """The Mahalanobis distance, for the covariance that has this Cholesky factor."""
    return (linalg.solve_triangular(factor, x[..., None], upper=False) ** 2).sum((-2, -1))


class MultivariateNormal(Family):
    """With mean `loc`, and one of a `covariance_matrix`, its inverse, or its Cholesky factor."""

    loc = mean = mode = parameter("loc")
    variance = property(lambda self: (self.scale_tril**2).sum(-1))
    _constraints: ClassVar = {
        "loc": _VECTOR,
        "covariance_matrix": _MATRIX,
        "precision_matrix": _MATRIX,
        "scale_tril": _MATRIX,
    }

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: TensorLike = None,
        precision_matrix: TensorLike = None,
        scale_tril: TensorLike = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        self._form, matrix = one_of(self, **forms)
        super().__init__(validate_args, 1, loc=loc, **{self._form: matrix})

    @property
    def _matrix(self) -> Tensor:
        """With only its own batch axes, so that one which is shared is factorised once."""
        matrix = xp.astype(self._given[self._form], self._dtype, copy=False)
        if matrix.shape[-2:] != self.event_shape * 2:
            raise ValueError(
                f"MultivariateNormal: {self._form} of shape {matrix.shape} does not fit loc of {self.loc.shape}"
            )
        return matrix

    @property
    def _factor(self) -> Tensor:
        if self._form != "precision_matrix":
            return xp.tril(self._matrix) if self._form == "scale_tril" else linalg.cholesky(self._matrix)
        inverse = xp.flip(linalg.cholesky(xp.flip(self._matrix, (-2, -1))), (-2, -1)).mT
        return linalg.solve_triangular(
            inverse, xp.eye(inverse.shape[-1], dtype=inverse.dtype, device=inverse.device), upper=False
        )

    def _requirements(self) -> list[tuple[str, Tensor]]:
        matrix, is_positive = self._matrix, (linalg.diagonal(self._factor) > 0).all(-1)
        if self._form == "scale_tril":
            words, has_shape = "lower triangular, with a positive diagonal", xp.triu(matrix, 1) == 0
        else:
            sizes = xp.sqrt(abs(linalg.diagonal(matrix)))
            margin = sizes[..., None] * sizes[..., None, :] * xp.finfo(matrix).eps ** 0.25
            words, has_shape = "symmetric and positive definite", abs(matrix - matrix.mT) <= margin
        is_valid = is_positive & has_shape.all((-2, -1))
        return [("loc must be numbers", _VECTOR.holds(self.loc)), (f"{self._form} must be {words}", is_valid)]

    def _for_the_batch(self, matrix: Tensor) -> Tensor:
        return xp.broadcast_to(matrix, self.batch_shape + self.event_shape * 2)

    @property
    def scale_tril(self) -> Tensor:
        """The lower triangular Cholesky factor of the covariance."""
        return self._for_the_batch(self._factor)

    @property
    @full_precision
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements of a draw."""
        return self._for_the_batch(
            self._matrix if self._form == "covariance_matrix" else self._factor @ self._factor.mT
        )

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        if self._form == "precision_matrix":
            return self._for_the_batch(self._matrix)
        identity = xp.eye(self.event_shape[0], dtype=self._dtype, device=self._matrix.device)
        return self._for_the_batch(linalg.cholesky_solve(identity, self._factor))

    @full_precision
    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self._standard_normal(self._extended_shape(sample_shape))
        return (noise[..., None, :] @ self._factor.mT)[..., 0, :] + self.loc

    def _log_prob(self, x: Tensor) -> Tensor:
        factor = self._factor
        return -0.5 * (squared_distance(factor, x - self.loc) + self.event_shape[0] * LOG_TAU) - half_log_det(factor)

    def entropy(self) -> Tensor:
        return xp.broadcast_to(half_log_det(self._factor) + self.event_shape[0] * (1 + LOG_TAU) / 2, self.batch_shape)
