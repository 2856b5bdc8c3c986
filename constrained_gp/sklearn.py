"""Estimators for scikit-learn, which this module alone needs. Each keeps its full result in `result_`."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from constrained_gp.data import checks
from constrained_gp.fitting.curve import fit
from constrained_gp.fitting.response import MAX_READINGS
from constrained_gp.fitting.sparse import fit_sparse
from constrained_gp.models.shapes import ShapeLike


class _CurveEstimator(BaseEstimator):
    def __init__(
        self,
        shape: ShapeLike = "monotone",
        *,
        feature: int | None = None,
        options: dict | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.shape, self.feature, self.options, self.random_state = shape, feature, options, random_state

    def _fit(self, X: ArrayLike, y: ArrayLike, **fixed: object) -> Self:
        self.result_ = fit(self._column(np.asarray(X)), y, self.shape, **_options(self) | fixed)
        return self

    def _mean(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        column = self._column(validate_data(self, X, reset=False))
        return self.result_.predict(column)["mean"].to_numpy(copy=True)

    def _column(self, X: np.ndarray) -> np.ndarray:
        if self.feature is None and X.shape[1] != 1:
            raise ValueError(f"X has {X.shape[1]} features, and a curve takes one. Choose it with `feature`.")
        return X[:, checks.check_count("feature", self.feature or 0, 0, X.shape[1] - 1)]


class ShapeRegressor(RegressorMixin, _CurveEstimator):
    """`fit` as a regressor.

    Args:
        shape: The curve's shape.
        feature: The position of the column to use, if X has several.
        options: Any further options of `fit`, such as ``{"family": "poisson"}``.
        random_state: The seed, or a `RandomState` that draws it.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # One feature and a fixed shape cannot suit arbitrary data.
        tags.regressor_tags.poor_score = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`sample_weight` holds precision weights, as `weights` does for `fit`."""
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        return self._fit(X, y, **{} if sample_weight is None else {"weights": _weights(sample_weight, y)})

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._mean(X)


class ShapeClassifier(ClassifierMixin, _CurveEstimator):
    """`fit` with the Bernoulli family, for two classes. The shape is that of ``classes_[1]``'s log odds.

    Its parameters are those of `ShapeRegressor`.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.classifier_tags.poor_score = False, True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """`sample_weight` counts the cases that each row stands for."""
        X, y = validate_data(self, X, y, ensure_min_samples=3)
        if (kind := type_of_target(y, "y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The target is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class.")
        rows = np.arange(len(codes))
        if sample_weight is not None:
            cases = _weights(sample_weight, y)
            rule = f"sample_weight counts cases, so it must be whole and add up to at most {MAX_READINGS:,}"
            checks.check_all((cases == np.abs(cases.round())) & (cases.sum() <= MAX_READINGS), cases, rule)
            rows = rows.repeat(cases.astype(int))
        return self._fit(np.asarray(X)[rows], codes[rows], family="bernoulli")

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        probability = self._mean(X)
        return np.column_stack([1 - probability, probability])

    def predict(self, X: ArrayLike) -> np.ndarray:
        chosen = self.predict_proba(X).argmax(1)
        return self.classes_[chosen]


class SparseRegressor(RegressorMixin, BaseEstimator):
    """`fit_sparse` as a regressor, with the posterior means in `coef_` and `intercept_`, and `inclusion_`.

    Args:
        options: Any options of `fit_sparse`. Columns to `keep` are given by position.
        random_state: The seed, or a `RandomState` that draws it.
    """

    def __init__(
        self, *, options: dict | None = None, random_state: int | np.random.RandomState | None = 0
    ) -> None:
        self.options, self.random_state = options, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=3)
        self.result_ = fit_sparse(X, y, **_options(self))
        self.coef_, self.inclusion_ = self.result_.coefficients()[["mean", "inclusion"]].to_numpy(copy=True).T
        self.intercept_ = self.result_.predict(np.zeros((1, len(self.coef_))))["mean"][0]
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_


def _weights(sample_weight: ArrayLike, y: ArrayLike) -> np.ndarray:
    weights = np.asarray(sample_weight, float)
    if weights.shape != np.shape(y) or not weights.any():
        raise ValueError("sample_weight needs one weight for each row, and they cannot all be zero.")
    return weights


def _options(estimator: BaseEstimator) -> dict:
    state = estimator.random_state
    seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state or 0
    return {"progress_bar": False, "seed": seed} | (estimator.options or {})
