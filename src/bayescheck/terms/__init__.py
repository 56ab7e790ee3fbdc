"""The additive model: a family, and for each of its parameters a sum of terms."""
