"""scikit-learn and SciPy compute on our tensors. That is set at import, so this runs as a program."""

import os
import subprocess
import sys

import numpy as np
import pytest

import oxfuse as ox


def calls():
    from scipy import fft, signal, special, stats
    from sklearn import metrics, preprocessing
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import Ridge
    from sklearn.mixture import GaussianMixture

    return {
        "PCA": lambda x, y, c: PCA(2, svd_solver="full").fit_transform(x),
        "PCA by eigh": lambda x, y, c: PCA(2, svd_solver="covariance_eigh").fit(x).score_samples(x),
        "Ridge": lambda x, y, c: Ridge(solver="svd").fit(x, y).predict(x),
        "LDA": lambda x, y, c: LinearDiscriminantAnalysis().fit(x, c).predict_proba(x),
        "mixture": lambda x, y, c: GaussianMixture(init_params="random", reg_covar=0.5).fit(x).covariances_,
        "StandardScaler": lambda x, y, c: preprocessing.StandardScaler().fit_transform(x),
        "MinMaxScaler": lambda x, y, c: preprocessing.MinMaxScaler().fit_transform(x),
        "r2_score": lambda x, y, c: metrics.r2_score(x, x * 0.9, multioutput="raw_values"),
        "f1_score": lambda x, y, c: metrics.f1_score(c, c * c % 3, average=None, zero_division=0),
        "roc_curve": lambda x, y, c: metrics.roc_curve(c % 2, y)[1],
        "logsumexp": lambda x, y, c: special.logsumexp(x, axis=1),
        "ndtr": lambda x, y, c: special.ndtr(x),
        "zscore": lambda x, y, c: stats.zscore(x, axis=1, ddof=1),
        "entropy": lambda x, y, c: stats.entropy(x * x),
        "rankdata": lambda x, y, c: stats.rankdata(c),
        "rfft": lambda x, y, c: fft.rfft(x, axis=0),
        "fftconvolve": lambda x, y, c: signal.fftconvolve(y, x[0]),
        "oaconvolve": lambda x, y, c: signal.oaconvolve(x.reshape(-1), x[0]),
        "hilbert": lambda x, y, c: signal.hilbert(y),
    }


def check():
    import sklearn

    sklearn.set_config(array_api_dispatch=True)
    rng, classes = np.random.default_rng(0), np.arange(30) % 3
    x = rng.standard_normal((30, 4)) + classes[:, None]
    data = x, x @ np.arange(4.0) + rng.standard_normal(30), classes

    def refuse(*args, **kwargs):
        raise AssertionError("a tensor was converted to NumPy")

    ox.Tensor.__array__ = ox.Tensor.__dlpack__ = refuse
    for name, call in calls().items():
        found = call(*map(ox.tensor, data))
        assert isinstance(found, ox.Tensor), name
        np.testing.assert_allclose(found.numpy(), call(*data), 1e-6, 1e-12, err_msg=name)


def test_they_compute_on_tensors_and_agree_with_numpy():
    pytest.importorskip("sklearn", "1.8")
    pytest.importorskip("scipy", "1.17")
    subprocess.run([sys.executable, __file__], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True)


if __name__ == "__main__":
    check()
