from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def references():
    """The folder of published posteriors, which is kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "references"
    if not folder.is_dir():
        pytest.skip("the published reference posteriors are not beside this checkout")
    return folder
