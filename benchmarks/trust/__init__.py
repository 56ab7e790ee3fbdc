"""How often a stand-alone verdict is wrong, over generated posteriors with a known truth."""
