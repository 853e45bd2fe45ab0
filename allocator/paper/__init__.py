"""The method of Chen et al., "Use Coupled LSTM Networks to Solve Constrained Optimization Problems".

It minimises any differentiable f(x) subject to h(x) ≤ 0 by seeking a saddle point of the Lagrangian
J(x, λ) = f(x) + ψ(λ)·h(x), where the projection ψ keeps the multipliers from going negative.
"""
