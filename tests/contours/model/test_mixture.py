import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tonguearray.contours.model.conditioning import condition, leave_out
from tonguearray.contours.model.dynamics import Dynamics
from tonguearray.contours.model.mixture import Mixture, moments


def textbook(values, mean, covariance):
    """For each row: the conditional mean and covariance, and the present values' distance and log volume."""
    found = []
    for row in values:
        seen = np.isfinite(row)
        block, offset = covariance[np.ix_(seen, seen)], (row - mean)[seen]
        gain = np.linalg.solve(block, covariance[seen])
        fit = offset @ np.linalg.solve(block, offset), np.linalg.slogdet(block)[1]
        found.append((mean + offset @ gain, covariance - covariance[:, seen] @ gain, *fit))
    return [np.array(each) for each in zip(*found, strict=True)]


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0, 1))
def test_conditioning_agrees_with_the_textbook(seed, size, share):
    random, covariance = gaussian(seed, size)
    mean, hidden = random.normal(size=size), (random.random((4, size)) < share)[[0, 1, 2, 0, 3, 1]]
    values = np.where(hidden, np.nan, random.normal(size=(6, size)))
    found, (filled, left, distance, _) = (job(values, mean, covariance) for job in (condition, textbook))
    np.testing.assert_allclose(found.filled, filled, atol=1e-8)
    np.testing.assert_allclose(found.variance, left.diagonal(0, 1, 2), atol=1e-8)
    np.testing.assert_allclose(found.distance, distance, atol=1e-8)
    np.testing.assert_allclose(found.scatter, left.sum(axis=0), atol=1e-7)


def gaussian(seed, size):
    random = np.random.default_rng(seed)
    root = random.normal(size=(size, size + 2))
    return random, root @ root.T


@given(st.integers(0, 1000), st.floats(0, 0.9))
def test_blending_from_precisions_agrees_with_conditioning_each_component(seed, share):
    random, scatter = gaussian(seed, 8)
    mixture = Mixture(
        np.array([0.3, 0.7]), random.normal(size=(2, 8)), np.stack([scatter, gaussian(7, 8)[1]])
    )
    values = np.where(random.random((9, 8)) < share, np.nan, random.normal(size=(9, 8)))
    known, parts = np.isfinite(values).sum(axis=1).clip(1), zip(mixture.means, mixture.scatters, strict=True)
    each = zip(*(textbook(values, *part) for part in parts), strict=True)
    mean, left, distance, volume = map(np.array, each)
    weight = (mixture.share[:, None] * np.exp(-volume / 2) * (1 + distance / 5) ** (-(5 + known) / 2)) ** 0.5
    weight = (weight / weight.sum(axis=0))[..., None]
    filled, spread = mixture.complete(values)
    np.testing.assert_allclose(filled, (weight * mean).sum(axis=0), atol=1e-7)
    own = left.diagonal(0, 2, 3) * (1 + distance / known)[..., None] / 1.6
    np.testing.assert_allclose(spread, (weight * (own + (mean - filled) ** 2)).sum(axis=0), atol=1e-7)


@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_leaving_a_point_out_agrees_with_hiding_it(seed, space):
    random, covariance = gaussian(seed, 5 * space)
    hidden = (random.random((4, 5)) < 0.3).repeat(space, axis=1)
    values = np.where(hidden, np.nan, random.normal(size=hidden.shape))
    squared, distance = leave_out(values, np.linalg.inv(covariance), space)
    without = values.copy()
    without[:, :space] = np.nan
    whole, rest = (textbook(v, np.zeros(5 * space), covariance) for v in (values, without))
    np.testing.assert_allclose(
        squared[:, 0], np.nansum((rest[0] - values)[:, :space] ** 2, axis=1), atol=1e-7
    )
    np.testing.assert_allclose(distance[:, 0], whole[2] - rest[2], atol=1e-7)


@given(st.integers(0, 1000), st.floats(0.1, 1))
def test_filling_in_time_agrees_with_one_gaussian_over_all_frames(seed, share):
    random, covariance = gaussian(seed, 4)
    dynamics = Dynamics(Dynamics.still(covariance).modes, random.uniform(0, 0.95, 4), 3)
    lags = random.integers(0, 4, 7)
    clock, back = np.where(lags, lags, 9999).cumsum(), np.linalg.inv(dynamics.modes)
    joint = np.einsum(
        "tum,mi,mj->tiuj", dynamics.memory ** abs(clock[:, None] - clock)[..., None], back, back
    )
    values = np.where(random.random((7, 4)) < share, np.nan, random.normal(size=(7, 4)))
    expected = condition(values.reshape(1, 28), 0.0, joint.reshape(28, 28))[:2]
    np.testing.assert_allclose(np.ravel(dynamics.complete(values, lags)), np.ravel(expected), atol=1e-6)


def test_moments_from_gappy_contours_are_those_of_whole_ones(speakers, gappy):
    whole = speakers.contour[0].values.reshape(400, -1)
    mean, covariance = moments(gappy(speakers.contour[0], keep=[]).values, np.ones(400))
    np.testing.assert_allclose(mean, whole.mean(axis=0), atol=0.1)
    assert np.linalg.norm(covariance - np.cov(whole.T)) < 0.02 * np.linalg.norm(covariance)
