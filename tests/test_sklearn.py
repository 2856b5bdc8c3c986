import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from constrained_gp.sklearn import ShapeClassifier, ShapeRegressor, SparseRegressor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:y takes only two values"),
    pytest.mark.filterwarnings(
        "ignore::constrained_gp.ConvergenceWarning", "ignore::constrained_gp.ShapeWarning"
    ),
]
BRIEF = {"num_chains": 1, "num_warmup": 60, "num_samples": 60}
FEW_KNOTS = BRIEF | {"num_knots": 6}


@pytest.mark.parametrize(
    "estimator",
    [
        ShapeRegressor(feature=0, options=FEW_KNOTS),
        ShapeClassifier(feature=0, options=FEW_KNOTS | {"link": "logit"}),
        SparseRegressor(options=BRIEF),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_checks_and_cross_validation(estimator):
    unequal = {"check_sample_weight_equivalence_on_dense_data": "Draws agree only within Monte Carlo error."}
    check_estimator(estimator, on_skip=None, expected_failed_checks=unequal)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(45, 3))
    y = X[:, 0] + 0.1 * rng.normal(size=45)
    y = np.where(y > 0, "yes", "no") if isinstance(estimator, ShapeClassifier) else y
    assert cross_val_score(make_pipeline(StandardScaler(), estimator), X, y, cv=KFold(3)).mean() > 0.8


def test_several_features_are_not_dropped_silently():
    with pytest.raises(ValueError, match="Choose it with `feature`"):
        ShapeRegressor().fit(np.eye(4), np.arange(4))


def test_weights_and_a_random_state_are_taken():
    X, y, weights = np.arange(12.0)[:, None], np.arange(12) % 5 > 1, np.arange(12) % 3 + 1
    first, second = (
        ShapeRegressor(options=FEW_KNOTS, random_state=np.random.RandomState(0)).fit(X, 1.0 * y, weights)
        for _ in "ab"
    )
    assert first.predict(X).tolist() == second.predict(X).tolist()
    assert first.result_.to_arviz().constant_data["weights"].values.tolist() == weights.tolist()
    counted = ShapeClassifier(options=FEW_KNOTS | {"link": "logit"}).fit(X, y, weights).result_.to_arviz()
    assert counted.observed_data["y"].values.tolist() == y.repeat(weights).tolist()
