"""SurCo (Ferber et al., ICML 2023): learn linear costs whose optimum is good for a nonlinear objective."""
