"""How a plan's results change with its data."""


class Derivative:
    """A model's closed-form derivatives, for the engines that differentiate."""
