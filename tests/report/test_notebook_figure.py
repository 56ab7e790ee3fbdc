import io

from PIL import Image

import bayescheck as bc


def test_every_figure_that_a_user_gets_shows_itself_in_a_notebook(study_table):
    fit = bc.fit(bc.Regression("y ~ x + rater"), study_table, seed=1)
    with bc.subplots() as (own, axes):
        axes.plot([0, 1])
    for figure in fit.plot_band("x"), fit.effects("rater").plot(), fit.graph().plot(), own:
        darkest, lightest = Image.open(io.BytesIO(figure._repr_png_())).convert("L").getextrema()
        assert darkest < 128 < lightest
