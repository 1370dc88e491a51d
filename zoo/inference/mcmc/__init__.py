"""Gibbs and Hamiltonian samplers, and the compiled density that they evaluate."""
