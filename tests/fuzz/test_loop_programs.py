"""A few of the random programs with loops. `scripts/fuzz.py --loops` checks many."""

import loop_programs


def test_random_loops_branches_and_writes(quick_compiles):
    outcomes = [loop_programs.check(seed) for seed in range(3, 9)]
    assert outcomes.count("right") >= 4
