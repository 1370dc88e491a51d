"""The publications behind the designs and the algorithms, keyed by their citation in the text."""

REFERENCES = {
    "Abril-Pla et al. 2023": "PyMC: a modern, and comprehensive probabilistic programming "
    "framework in Python. PeerJ Computer Science 9, e1516.",
    "Armstrong et al. 2014": "Conditional Poisson models: a flexible alternative to conditional "
    "logistic case cross-over analysis. BMC Medical Research Methodology 14, 122.",
    "arXiv:2602.16970": "Temperature and respiratory emergency department visits: a mediation "
    "analysis with ambient ozone exposure (2026).",
    "Cameron et al. 2011": "Robust inference with multiway clustering. Journal of Business and "
    "Economic Statistics 29(2), 238–249.",
    "Chipman et al. 2010": "BART: Bayesian additive regression trees. Annals of Applied Statistics "
    "4(1), 266–298.",
    "Gasparrini 2011": "Distributed lag linear and non-linear models in R: the package dlnm. "
    "Journal of Statistical Software 43(8), 1–20.",
    "Gasparrini 2021": "The case time series design. Epidemiology 32(6), 829–837.",
    "Gasparrini et al. 2017": "A penalized framework for distributed lag non-linear models. "
    "Biometrics 73(3), 938–948.",
    "Hoffman and Gelman 2014": "The No-U-Turn sampler: adaptively setting path lengths in "
    "Hamiltonian Monte Carlo. Journal of Machine Learning Research 15, 1593–1623.",
    "Holloman et al. 2004": "A Bayesian hierarchical approach for relating PM2.5 exposure to "
    "cardiovascular mortality in North Carolina. Environmental Health Perspectives, "
    "doi:10.1289/ehp.6980.",
    "Riebler et al. 2016": "An intuitive Bayesian spatial model for disease mapping that accounts "
    "for scaling. Statistical Methods in Medical Research 25(4), 1145–1165.",
    "Rue et al. 2009": "Approximate Bayesian inference for latent Gaussian models by using "
    "integrated nested Laplace approximations. Journal of the Royal Statistical Society B 71(2), "
    "319–392.",
    "Shahbaba et al. 2014": "Split Hamiltonian Monte Carlo. Statistics and Computing 24(3), "
    "339–349.",
}


def format_references(text: str) -> str:
    """Return a sentence that lists the publications that `text` cites."""
    cited = [f"{key}. {reference}" for key, reference in REFERENCES.items() if key in text]
    return f"References: {' '.join(cited)}"
