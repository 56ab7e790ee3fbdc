"""Every public name."""

from bayescheck.assess.divergence import kl_normal
from bayescheck.core.family import IDENTITY, LOG, LOGIT, FamilyParameter
from bayescheck.core.priors import Prior, prior_maker
from bayescheck.core.verdict import Tolerances, Verdict
from bayescheck.errors import Failed, InputError
from bayescheck.families import Continuous, Count, LocationScale
from bayescheck.methods import (
    ADVI,
    MAP,
    NUTS,
    SMC,
    Exact,
    FullRankADVI,
    Importance,
    LaplaceApproximation,
    Metropolis,
    PyMCADVI,
)
from bayescheck.models import GP, HMM, Coin, Lasso, Mixture, NaiveBayes, Network, Regression, Ridge
from bayescheck.report.colours import COLOURS
from bayescheck.report.page import Bullets, Code, Figure, Link, Page, Section, Table
from bayescheck.report.style import subplots
from bayescheck.report.writing import write_page
from bayescheck.terms.basis import Basis
from bayescheck.terms.coefficients import Penalty
from bayescheck.workflow.calibration import Calibration, calibrate
from bayescheck.workflow.choosing import Auto
from bayescheck.workflow.comparison import Comparison
from bayescheck.workflow.fit import Fit, load
from bayescheck.workflow.graphs import graph
from bayescheck.workflow.model_file import read_model
from bayescheck.workflow.path import path
from bayescheck.workflow.ranking import Ranking, rank
from bayescheck.workflow.verbs import compare, fit

Beta = prior_maker("Beta")
Cauchy = prior_maker("Cauchy")
Dirichlet = prior_maker("Dirichlet")
Exponential = prior_maker("Exponential")
Flat = prior_maker("Flat")
Gamma = prior_maker("Gamma")
HalfCauchy = prior_maker("HalfCauchy")
HalfFlat = prior_maker("HalfFlat")
HalfNormal = prior_maker("HalfNormal")
HalfStudentT = prior_maker("HalfStudentT")
Horseshoe = prior_maker("Horseshoe")
InverseGamma = prior_maker("InverseGamma")
Laplace = prior_maker("Laplace")
LKJ = prior_maker("LKJ")
Logistic = prior_maker("Logistic")
LogNormal = prior_maker("LogNormal")
Normal = prior_maker("Normal")
StudentT = prior_maker("StudentT")
TruncatedNormal = prior_maker("TruncatedNormal")
Uniform = prior_maker("Uniform")
Weibull = prior_maker("Weibull")

__all__ = [
    "ADVI",
    "COLOURS",
    "GP",
    "HMM",
    "IDENTITY",
    "LKJ",
    "LOG",
    "LOGIT",
    "MAP",
    "NUTS",
    "SMC",
    "Auto",
    "Basis",
    "Beta",
    "Bullets",
    "Calibration",
    "Cauchy",
    "Code",
    "Coin",
    "Comparison",
    "Continuous",
    "Count",
    "Dirichlet",
    "Exact",
    "Exponential",
    "Failed",
    "FamilyParameter",
    "Figure",
    "Fit",
    "Flat",
    "FullRankADVI",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "Importance",
    "InputError",
    "InverseGamma",
    "Laplace",
    "LaplaceApproximation",
    "Lasso",
    "Link",
    "LocationScale",
    "LogNormal",
    "Logistic",
    "Metropolis",
    "Mixture",
    "NaiveBayes",
    "Network",
    "Normal",
    "Page",
    "Penalty",
    "Prior",
    "PyMCADVI",
    "Ranking",
    "Regression",
    "Ridge",
    "Section",
    "StudentT",
    "Table",
    "Tolerances",
    "TruncatedNormal",
    "Uniform",
    "Verdict",
    "Weibull",
    "calibrate",
    "compare",
    "fit",
    "graph",
    "kl_normal",
    "load",
    "path",
    "rank",
    "read_model",
    "subplots",
    "write_page",
]
