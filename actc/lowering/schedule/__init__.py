"""How each kernel runs. The schedule is data, which one module chooses and another checks."""
