"""Plain NumPy with loops, branches and writes, which actc, Numba and Python all run as it stands."""

import numpy as np

PROGRAMS = {}
"""By name: the function, a maker of its arguments, and the places of those that have a gradient."""


def program(make, *differentiable):
    def add(function):
        PROGRAMS[function.__name__] = function, make, differentiable
        return function

    return add


def definite(rng, n):
    factor = rng.standard_normal((n, n))
    return factor @ factor.T / n + np.eye(n)


@program(lambda rng: (*rng.random((2, 384, 384)), 150), 0, 1)
def wave(height, speed, steps):
    for _ in range(steps):
        around = height[2:, 1:-1] + height[:-2, 1:-1] + height[1:-1, 2:] + height[1:-1, :-2]
        speed[1:-1, 1:-1] += 0.1 * (around - 4 * height[1:-1, 1:-1])
        height += 0.1 * speed
    return height


@program(lambda rng: (*rng.random((2, 256, 320)), 1.4, 25), 0, 1)
def over_relaxation(field, source, weight, sweeps):
    rows, columns = field.shape
    for _ in range(sweeps):
        for r in range(1, rows - 1):
            for c in range(1, columns - 1):
                around = field[r + 1, c] + field[r - 1, c] + field[r, c + 1] + field[r, c - 1]
                field[r, c] += weight * ((around + source[r, c]) / 4 - field[r, c])
    return field


@program(lambda rng: (np.cumsum(0.5 + rng.random(400_000)), rng.random(400_000)), 0, 1)
def cubic_spline(knots, heights):
    n = len(knots)
    ratio, curvature = np.zeros(n), np.zeros(n)
    for k in range(1, n - 1):
        left, right = knots[k] - knots[k - 1], knots[k + 1] - knots[k]
        bend = (heights[k + 1] - heights[k]) / right - (heights[k] - heights[k - 1]) / left
        pivot = 2 * (left + right) - left * ratio[k - 1]
        ratio[k] = right / pivot
        curvature[k] = (6 * bend - left * curvature[k - 1]) / pivot
    for k in range(n - 2, 0, -1):
        curvature[k] -= ratio[k] * curvature[k + 1]
    return curvature


@program(lambda rng: (definite(rng, 360),), 0)
def cholesky(a):
    lower = np.zeros_like(a)
    for row in range(len(a)):
        for column in range(row + 1):
            rest = a[row, column] - lower[row, :column] @ lower[column, :column]
            lower[row, column] = np.sqrt(rest) if row == column else rest / lower[column, column]
    return lower


def graph(rng, nodes=40_000):
    offsets = np.append(0, np.cumsum(rng.integers(1, 30, nodes)))
    return rng.random(offsets[-1]) / 15, rng.random(nodes), rng.integers(0, nodes, offsets[-1]), offsets


@program(graph, 0, 1)
def page_rank_step(shares, ranks, sources, offsets):
    new = np.zeros_like(ranks)
    for node in range(len(ranks)):
        edges = slice(offsets[node], offsets[node + 1])
        new[node] = 0.15 + 0.85 * (shares[edges] * ranks[sources[edges]]).sum()
    return new


@program(lambda rng: (rng.random(550), rng.random(450)), 0, 1)
def smooth_alignment(first, second):
    score = np.zeros((len(first) + 1, len(second) + 1))
    for i in range(len(first)):
        for j in range(len(second)):
            match = score[i, j] + 1 - 4 * abs(first[i] - second[j])
            gaps = score[i, j + 1] - 0.5, score[i + 1, j] - 0.5
            top = max(match, gaps[0], gaps[1])
            total = np.exp(match - top) + np.exp(gaps[0] - top) + np.exp(gaps[1] - top)
            score[i + 1, j + 1] = top + np.log(total)
    return score[-1, -1]


@program(lambda rng: (50 * rng.random(200_000),), 0)
def lambert_w(xs):
    ws = np.empty_like(xs)
    for k, x in enumerate(xs):
        w = np.log1p(x)
        while True:
            grown = np.exp(w)
            change = (w * grown - x) / (grown * (w + 1))
            w -= change
            if abs(change) < 1e-13:
                break
        ws[k] = w
    return ws


@program(lambda rng: (np.linspace(-1.5, 1.5, 400), np.linspace(-1, 1, 300), 250))
def julia(xs, ys, most):
    steps = np.zeros((len(ys), len(xs)), np.int64)
    for row in range(len(ys)):
        for column in range(len(xs)):
            x, y, count = xs[column], ys[row], 0
            while count < most and x * x + y * y < 4:
                x, y = x * x - y * y - 0.8, 2 * x * y + 0.156
                count += 1
            steps[row, column] = count
    return steps


@program(lambda rng: (rng.random((500, 500)) ** 9 + 20 * np.eye(500), rng.random(500)), 1)
def power_iteration(a, start):
    vector, change = start / np.linalg.norm(start), 1.0
    while change > 1e-12:
        image = a @ vector
        image /= np.linalg.norm(image)
        change, vector = np.abs(image - vector).max(), image
    return vector


@program(lambda rng: (np.array([0.5, 0.2, 0.1]), np.array([0.98, 0.01, 0.01]), 1e-3, 100_000), 0, 1)
def epidemic(rates, people, dt, steps):
    def flows(p):
        infected, ill = rates[0] * p[0] * p[2], rates[1] * p[1]
        return np.array([-infected, infected - ill, ill - rates[2] * p[2]])

    cases = []
    for _ in range(steps):
        k1 = flows(people)
        k2 = flows(people + 0.5 * dt * k1)
        k3 = flows(people + 0.5 * dt * k2)
        k4 = flows(people + dt * k3)
        people = people + dt * (k1 + 2 * (k2 + k3) + k4) / 6
        cases.append(people[2])
    return np.array(cases)


@program(lambda rng: (rng.dirichlet(np.ones(12), 12), rng.random((7, 12)), rng.integers(0, 7, 50_000)), 0, 1)
def markov_filter(moves, chances, seen):
    state, likelihood = np.full(len(moves), 1 / len(moves)), 0.0
    for t in range(len(seen)):
        joint = chances[seen[t]] * (state @ moves)
        evidence = joint.sum()
        state = joint / evidence
        likelihood += np.log(evidence)
    return likelihood


@program(lambda rng: (np.array([0.3, 1.2]), rng.standard_normal(500_000)), 0, 1)
def robust_kalman_filter(noise, readings):
    level, spread, cost = 0.0, 1.0, 0.0
    for reading in readings:
        spread += noise[0]
        surprise, total = reading - level, spread + noise[1]
        cost += np.log(total) + surprise**2 / total
        if abs(surprise) < 2:
            level += spread / total * surprise
            spread *= noise[1] / total
    return cost


@program(lambda rng: (np.cumsum(rng.random(2000)) / 1000, 0.95 * rng.random(200_000)), 0, 1)
def inverse_distribution(levels, draws):
    samples = np.empty(len(draws))
    for k, draw in enumerate(draws):
        below, above = 0, len(levels) - 1
        while below + 1 < above:
            probe = (below + above) >> 1
            if draw < levels[probe]:
                above = probe
            else:
                below = probe
        samples[k] = below + (draw - levels[below]) / (levels[above] - levels[below])
    return samples


@program(
    lambda rng: (16 + 7 * rng.standard_normal((700_000, 2)), rng.random(700_000), np.zeros((33, 33))), 0, 1
)
def splat(points, masses, image):
    for k in range(len(points)):
        x, y = points[k, 0], points[k, 1]
        if not (0 <= x < 32 and 0 <= y < 32):
            continue
        i, j = int(x), int(y)
        image[i, j] += masses[k] * (i + 1 - x)
        image[i + 1, j] += masses[k] * (x - i)
    return image


@program(lambda rng: (rng.standard_normal((2, 4000, 96)), rng.standard_normal((3, 96)), np.int64(300)), 1)
def attend_to_cache(cache, token, length):
    cache[0, length], cache[1, length] = token[1], token[2]
    logits = cache[0, : length + 1] @ token[0] / np.sqrt(96)
    shares = np.exp(logits - logits.max())
    return (shares / shares.sum()) @ cache[1, : length + 1]


@program(lambda rng: (np.zeros(48), rng.standard_normal((20_000, 48)), rng.random(20_000), 0.01), 0, 1)
def online_logistic(weights, features, labels, rate):
    for x, label in zip(features, labels):  # noqa: B905  (Numba has no `strict`.)
        miss = 1 / (1 + np.exp(-(x @ weights))) - label
        if np.isnan(miss):
            return np.zeros_like(weights)
        weights -= rate * miss * x
    return weights
