"""Where the analyses read and write."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT / "models"
DATA = ROOT / "analyses" / "data"
REPORTS = ROOT / "reports"
