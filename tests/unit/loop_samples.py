"""Programs with loops, branches and writes, each with a maker of its arguments."""

import numpy as np

SAMPLES = {}


def sample(make):
    def add(function):
        SAMPLES[function.__name__] = function, make
        return function

    return add


def vectors(count, length=37):
    return lambda rng: tuple(rng.uniform(0.1, 1, (count, length)))


@sample(lambda rng: (rng.random((9, 11)), rng.random((9, 11)), 37))
def swapped_buffers(old, new, steps):
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + np.sin(old[1:-1, :-2]))
        old, new = new, old
    return old.copy()


@sample(lambda rng: (rng.random((34, 34)) + 34 * np.eye(34), rng.random(34)))
def triangular_nest(a, b):
    for k in range(len(b)):
        for i in range(k + 1, len(b)):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    for i in reversed(range(len(b))):
        b[i] = (b[i] - a[i, i + 1 :] @ b[i + 1 :]) / a[i, i]
    return b


@sample(lambda rng: (rng.random((34, 34)) + 34 * np.eye(34),))
def cholesky_in_place(a):
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - a[i, :j] @ a[j, :j]
            if j < i:
                a[i, j] = rest / a[j, j]
            else:
                a[i, i] = np.sqrt(rest)
    return a


@sample(vectors(1, 70))
def newton_in_each_step(x):
    roots = np.empty_like(x)
    for i, target in enumerate(x):
        guess = 1.0
        while abs(guess**3 - target) > 1e-14:
            guess -= (guess**3 - target) / (3 * guess**2)
        roots[i] = guess
    return roots


@sample(vectors(2))
def break_continue_and_else(x, y):
    total = 0.0
    for a, b in zip(x, y, strict=True):
        if a < 0.3:
            continue
        for c in y:
            if c > a + b:
                total += a * c
                break
        else:
            total -= b * b
    return total


def first_above(x, level):
    for value in x:
        if value > level:
            return value * level
    return level


@sample(vectors(2))
def early_return_from_a_called_function(x, y):
    for i in range(len(y)):
        y[i] = first_above(x, y[i])
    return y


@sample(lambda rng: (rng.random(3), 40))
def list_of_states(state, steps):
    path = [state]
    for _ in range(steps):
        path.append(np.sin(path[-1][::-1]) + 0.1)
    return np.stack(path)


@sample(lambda rng: (rng.random(60), np.sort(rng.integers(0, 60, 36))))
def slices_with_ends_from_data(x, ends):
    norms = np.zeros(len(ends) - 1)
    for i in range(len(norms)):
        part = x[ends[i] : ends[i + 1]]
        norms[i] = np.sqrt(1 + part @ part)
    return norms


@sample(vectors(2, 35))
def dynamic_programme(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1))
    for i in range(len(a)):
        for j in range(len(b)):
            best = np.logaddexp(table[i, j + 1], table[i + 1, j])
            table[i + 1, j + 1] = 0.5 * np.logaddexp(best, table[i, j] + np.cos(a[i] - b[j]))
    return table[-1]


@sample(lambda rng: (rng.random(40), rng.integers(1, 9, 40)))
def knapsack(worth, weights):
    best = np.zeros((len(worth) + 1, 50))
    for i in range(len(worth)):
        for room in range(50):
            best[i + 1, room] = best[i, room]
            if weights[i] <= room:
                best[i + 1, room] = max(best[i, room], best[i, room - weights[i]] + worth[i])
    return best[-1]


@sample(vectors(1))
def insertion_sort(x):
    for i in range(1, len(x)):
        held, j = x[i], i
        while j > 0 and x[j - 1] > held:
            x[j] = x[j - 1]
            j -= 1
        x[j] = held
    return x


@sample(vectors(2))
def branches_on_arrays(x, y):
    y = y.copy()
    for i in range(len(x)):
        if x[i] > 0.7:
            y *= 0.9
        elif x[i] > 0.4:
            y[:i] += np.tanh(x[:i])
        else:
            y = y[::-1] + x[i]
    return y


@sample(lambda rng: (rng.random((6, 6)) / 7, rng.random(6)))
def iterate_to_a_fixed_point(a, b):
    x, change = np.zeros(6), np.inf
    while change > 1e-13:
        new = np.tanh(a @ x + b)
        x, change = new, abs(new - x).max()
    return x


@sample(vectors(2, 50))
def histogram_of_weights(x, weights):
    bins = np.zeros(8)
    for value, weight in zip(x, weights, strict=True):
        bins[int(value * 8)] += weight * value
    return bins


@sample(vectors(2))
def an_argument_that_only_the_first_step_writes(x, y):
    for value in y:
        x += value
        x = x / np.linalg.norm(x)
    return x


@sample(vectors(1))
def a_type_that_settles_late(x):
    total = 0
    for i in range(len(x) - 2, -1, -1):
        total = total * 0.9 + x[i : i + 2] ** 2
    return total
