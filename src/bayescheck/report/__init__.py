"""Everything that is shown: terminal text, JSON, figures and pages."""
