"""An exact sampler for sparse regression. Moves of the support sum out the mixture's labels."""
