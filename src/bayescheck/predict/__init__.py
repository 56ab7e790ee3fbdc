"""What a result says of new rows, written once for every model and method."""

from bayescheck.predict.band import Band, band, typical_row
from bayescheck.predict.draws import predict_draws
from bayescheck.predict.effects import EffectEstimates, estimate_effects
from bayescheck.predict.horizon import future_rows
from bayescheck.predict.prediction import Prediction, predict
from bayescheck.predict.probability import probability
from bayescheck.predict.spreadsheet import write_csv
from bayescheck.predict.suggest import suggest
from bayescheck.predict.survival import survival

__all__ = [
    "Band",
    "EffectEstimates",
    "Prediction",
    "band",
    "estimate_effects",
    "future_rows",
    "predict",
    "predict_draws",
    "probability",
    "suggest",
    "survival",
    "typical_row",
    "write_csv",
]
