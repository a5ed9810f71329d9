"""The default scorer: scikit-learn's logistic regression on standardised columns.

Five calls of that estimator take several times as long as a small SVM fit, mostly in validation.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import minimize


def fit_logistic(
    x: Float[np.ndarray, "n d"],
    labels: Int[np.ndarray, "n"],
    weight: Float[np.ndarray, "n"],
    train_masks: Bool[np.ndarray, "folds n"],
    tol: float = 1e-3,
) -> list[Float[np.ndarray, "m k"]]:
    """Return the logits of the rows outside each mask, from the labels inside it alone.

    A fit stops once no entry of its gradient exceeds ``tol``.
    """
    x = x - x[0].astype(float)
    x -= weight @ x / weight.sum()
    deviation = np.sqrt(weight @ x**2 / weight.sum())
    rows = np.column_stack([x / np.where(deviation > 0, deviation, 1), np.ones(len(x))])
    return [
        rows[~mask] @ _fit_coefficients(rows[mask], labels[mask], weight[mask], tol).T
        for mask in train_masks
    ]


def _fit_coefficients(
    rows: Float[np.ndarray, "n p"], labels: np.ndarray, weight: np.ndarray, tol: float
) -> Float[np.ndarray, "k p"]:
    targets, shares = labels == np.arange(labels.max() + 1)[:, None], weight / weight.sum()
    shape = len(targets), rows.shape[1]
    # Two classes have one weight vector in scikit-learn, which is the difference of these two.
    ridge = np.append(np.full(shape[1] - 1, 2 if len(targets) == 2 else 1), 0)[None] / weight.sum()

    def compute_loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coef = flat.reshape(shape)
        logits = coef @ rows.T
        logits -= logits.max(0)
        odds = np.exp(logits)
        total = odds.sum(0)
        loss = shares @ (np.log(total) - (logits * targets).sum(0)) + (ridge * coef**2).sum() / 2
        return loss, ((shares * (odds / total - targets)) @ rows + ridge * coef).ravel()

    start, options = np.zeros(shape).ravel(), {"gtol": tol, "ftol": 1e-14, "maxiter": 1000}
    result = minimize(
        compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
    )
    return result.x.reshape(shape)
