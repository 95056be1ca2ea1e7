"""Distributions: their formulas against PyTorch's, and their draws against SciPy's distributions."""

import itertools
import math
import pickle

import mpmath
import numpy as np
import pytest
from helpers import assert_close, assert_same, numpy_backend
from scipy import stats

import nabla_lite as nb
from nabla_lite import distributions as ours
from nabla_lite.distributions._incomplete_gamma import moving_with_shape


def positive(rng, *shape):
    return rng.uniform(0.3, 4, (3, *shape))


def real(rng, *shape):
    return rng.standard_normal((3, *shape))


def covariance(rng):
    return (x := real(rng, 2, 2)) @ x.mT + np.eye(2)


PARAMETERS = {
    **dict.fromkeys(
        ["Normal", "LogNormal", "Laplace", "Cauchy"], lambda rng: {"loc": real(rng), "scale": positive(rng)}
    ),
    **dict.fromkeys(["Exponential", "Poisson"], lambda rng: {"rate": positive(rng)}),
    "HalfNormal": lambda rng: {"scale": positive(rng)},
    "Uniform": lambda rng: {"low": rng.uniform(-0.1, 0.3, 3), "high": rng.uniform(0.6, 1.1, 3)},
    "StudentT": lambda rng: {"df": positive(rng), "loc": real(rng), "scale": positive(rng)},
    "Gamma": lambda rng: {"concentration": positive(rng), "rate": positive(rng)},
    "Beta": lambda rng: {"concentration1": positive(rng), "concentration0": positive(rng)},
    "Dirichlet": lambda rng: {"concentration": positive(rng, 4)},
    "Bernoulli": lambda rng: {"logits": real(rng)},
    "Bernoulli, by probs": lambda rng: {"probs": rng.random(3)},
    "Binomial": lambda rng: {"total_count": np.array([1.0, 7, 7]), "probs": rng.random(3)},
    "Categorical": lambda rng: {"logits": real(rng, 4)},
    "Categorical, by probs": lambda rng: {"probs": positive(rng, 4)},
    "MultivariateNormal": lambda rng: {"loc": real(rng, 2), "covariance_matrix": covariance(rng)[0]},
    "MultivariateNormal, by precision": lambda rng: {"loc": real(rng, 2)[0], "precision_matrix": covariance(rng)},
    "MultivariateNormal, by factor": lambda rng: {
        "loc": real(rng, 2),
        "scale_tril": np.linalg.cholesky(covariance(rng)),
    },
}


def pair(name, rng):
    """Ours and PyTorch's, with the parameters of each."""
    torch, values = pytest.importorskip("torch"), PARAMETERS[name](rng)
    for library in (nb, torch):
        given = {key: library.tensor(x, requires_grad=key != "total_count") for key, x in values.items()}
        yield getattr(library.distributions, name.split(",")[0])(**given), given


def unless_missing(function, *arguments):
    try:
        return function(*arguments).detach().numpy()
    except NotImplementedError:
        return None


@pytest.mark.parametrize("name", PARAMETERS)
def test_formulas_follow_pytorch(name, rng):
    with numpy_backend():
        (mine, parameters), (theirs, their_parameters) = pair(name, rng)
        torch, x, levels = pytest.importorskip("torch"), mine.sample((5,)).numpy(), rng.random((5, 3))
        assert (mine.batch_shape, mine.event_shape, mine.has_rsample) == (
            theirs.batch_shape,
            theirs.event_shape,
            theirs.has_rsample,
        )
        assert x.dtype == theirs.sample().numpy().dtype
        assert mine.expand((2, 3)).sample((4,)).shape == theirs.expand((2, 3)).sample((4,)).shape
        questions = [lambda d, xp, key=key: getattr(d, key) for key in ("mean", "mode", "variance", "stddev")]
        questions += [
            lambda d, xp: d.log_prob(xp.tensor(x)),
            lambda d, xp: d.cdf(xp.tensor(x)),
            lambda d, xp: d.icdf(xp.tensor(levels)),
        ]
        for question in questions + [lambda d, xp: d.entropy()] * (name != "Binomial"):
            if (expected := unless_missing(question, theirs, torch)) is not None:
                np.testing.assert_allclose(question(mine, nb).numpy(), expected, 1e-9, 1e-12, strict=True)
        mine.log_prob(x).sum().backward()
        theirs.log_prob(torch.tensor(x)).sum().backward()
        for key in parameters.keys() - {"total_count"}:
            triangle = np.tril if key == "scale_tril" else np.asarray
            np.testing.assert_allclose(parameters[key].grad.numpy(), triangle(their_parameters[key].grad), 1e-9, 1e-12)


def test_divergences_follow_pytorch(rng):
    torch, compared = pytest.importorskip("torch"), 0
    with numpy_backend():
        firsts, seconds = ([[d for d, _ in pair(name, rng)] for name in PARAMETERS] for _ in range(2))
        for (p, their_p), (q, their_q) in itertools.product(firsts, seconds):
            if (expected := unless_missing(torch.distributions.kl_divergence, their_p, their_q)) is not None:
                np.testing.assert_allclose(ours.kl_divergence(p, q).numpy(), expected, 1e-9, err_msg=f"{p} {q}")
                compared += 1
    assert compared > 50


DRAWS = {
    "Normal": (lambda: ours.Normal(1, 2), stats.norm(1, 2)),
    "Laplace": (lambda: ours.Laplace(1, 2), stats.laplace(1, 2)),
    "Cauchy": (lambda: ours.Cauchy(1, 2), stats.cauchy(1, 2)),
    "Uniform": (lambda: ours.Uniform(1, 3), stats.uniform(1, 2)),
    "Exponential": (lambda: ours.Exponential(4), stats.expon(0, 0.25)),
    "LogNormal": (lambda: ours.LogNormal(0, 2), stats.lognorm(2)),
    "HalfNormal": (lambda: ours.HalfNormal(2), stats.halfnorm(0, 2)),
    "StudentT": (lambda: ours.StudentT(2.5, 1, 2), stats.t(2.5, 1, 2)),
    "Beta": (lambda: ours.Beta(0.5, 3), stats.beta(0.5, 3)),
    "Gamma": (lambda: ours.Gamma([0.1, 1, 3.5, 1e4], 2), stats.gamma([0.1, 1, 3.5, 1e4], 0, 0.5)),
    "Poisson": (lambda: ours.Poisson([0.1, 9.9, 10, 300, 1e6]), stats.poisson([0.1, 9.9, 10, 300, 1e6])),
    "Binomial": (
        lambda: ours.Binomial([5, 20, 40, 1e5], [0.3, 0.5, 0.9, 0.7]),
        stats.binom([5, 20, 40, 10**5], [0.3, 0.5, 0.9, 0.7]),
    ),
    "Bernoulli": (lambda: ours.Bernoulli(0.3), stats.bernoulli(0.3)),
    "Categorical": (lambda: ours.Categorical([1, 2, 1]), stats.binom(2, 0.5)),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_under_jit_have_the_right_distribution(name, rng):
    make, reference = DRAWS[name]
    nb.manual_seed(0)
    x = nb.jit(lambda: make().sample((50_000,)))().numpy().astype(float)
    levels = reference.cdf(x) - (rng.random(x.shape) * reference.pmf(x) if hasattr(reference, "pmf") else 0)
    assert np.min(stats.kstest(levels, stats.uniform.cdf).pvalue) > 1e-3


def test_draws_of_vectors_and_in_lanes():
    nb.manual_seed(0)
    matrix = np.array([[2, 0.9], [0.9, 1]])
    x = ours.MultivariateNormal([1, 2], matrix).sample((50_000,)).numpy()
    np.testing.assert_allclose([x.mean(0), *np.cov(x.T)], [[1, 2], *matrix], atol=0.04)
    shares = nb.jit(nb.vmap(lambda a: ours.Dirichlet(a).sample()))(nb.tensor([1e-3, 3e-3]).expand(20_000, 2)).numpy()
    np.testing.assert_allclose([shares.sum(1).min(), shares[:, 0].mean()], [1, 0.25], atol=0.01)


def test_a_gamma_draw_moves_with_its_shape_as_its_quantile_does():
    def slope(a, x):
        tail = (0, x) if x < a else (x, mpmath.inf)
        change = mpmath.diff(lambda a: mpmath.gammainc(a, *tail, regularized=True), a)
        return float(change * (-1 if x < a else 1) * mpmath.gamma(a) * mpmath.exp(x) / mpmath.mpf(x) ** a)

    a, levels = (x.ravel() for x in np.meshgrid([0.05, 0.7, 2, 2.5, 30, 2000], [1e-6, 0.2, 0.5, 0.9, 1 - 1e-6]))
    x = stats.gamma(a).ppf(levels)
    with numpy_backend(), mpmath.workdps(30):
        found = nb.grad(lambda a: moving_with_shape(a, np.log(x)).sum())(a)
        np.testing.assert_allclose(found.numpy(), list(map(slope, a, x)), 1e-9)
        np.testing.assert_allclose(ours.Gamma(a, 1).cdf(x).numpy(), levels, 1e-9)


def test_gradients_pass_through_draws():
    nb.manual_seed(0)
    found = nb.jit(nb.grad(lambda a, b: ours.Beta(a, b).rsample((100_000,)).mean(), (0, 1)))(2.0, 3.0)
    np.testing.assert_allclose([x.item() for x in found], [3 / 25, -2 / 25], rtol=0.01)


def test_impossible_values_and_certain_ones():
    with numpy_backend():
        for distribution in (
            ours.Gamma(2, 1),
            ours.Beta(2, 2),
            ours.Poisson(2),
            ours.Categorical([1, 1]),
            ours.LogNormal(0, 1),
        ):
            assert distribution.log_prob(-1).item() == -math.inf
        certain = [
            ours.Bernoulli(0).log_prob(0),
            ours.Poisson(0).log_prob(0),
            ours.Binomial(3, logits=math.inf).log_prob(3),
        ]
        assert [x.item() for x in (*certain, ours.Categorical([0, 1]).entropy(), ours.Bernoulli(1).entropy())] == [
            0
        ] * 5
        assert nb.grad(lambda x: nb.where(x > 0, ours.Gamma(2, 1).log_prob(x), 0))(-1.0).item() == 0
        assert_close(ours.Binomial(7, np.float64(0.3)).entropy(), stats.binom(7, 0.3).entropy())


def test_numbers_take_the_dtype_of_the_value_and_updates_are_seen():
    assert_same(ours.Normal(0, 0.1).log_prob(np.float64(0.3)), stats.norm(0, 0.1).logpdf(0.3))
    distribution = ours.Independent(ours.Normal(loc := nb.zeros(2, 3), 1), 1)
    loc += 1
    distribution = pickle.loads(pickle.dumps(distribution))
    assert_same(distribution.log_prob(nb.ones(3)), np.full(2, 3 * stats.norm.logpdf(0), "float32"))
    assert (distribution.batch_shape, distribution.event_shape) == ((2,), (3,))


def test_a_bad_parameter_raises_or_under_jit_gives_nan():
    for make, message in [
        (lambda: ours.Normal(0, -1), "scale must be above 0"),
        (lambda: ours.Uniform(1, 0), "low must be below high"),
        (lambda: ours.Bernoulli(), "exactly one of probs or logits"),
        (lambda: ours.MultivariateNormal(nb.zeros(2), nb.ones(2, 2)), "positive definite"),
        (lambda: ours.MultivariateNormal(nb.zeros(2), nb.eye(3)), "does not fit"),
        (lambda: ours.Normal(nb.ones(2), nb.ones(3)), "do not broadcast"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    assert (
        nb.jit(lambda x: nb.stack([ours.Gamma(x, 1).log_prob(1), ours.Gamma(x, 1).sample(), ours.Poisson(x).sample()]))(
            -0.5
        )
        .isnan()
        .all()
    )
    with pytest.raises(NotImplementedError, match="no closed form from Cauchy to Normal"):
        ours.kl_divergence(ours.Cauchy(0, 1), ours.Normal(0, 1))
