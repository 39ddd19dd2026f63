"""The ``route`` command."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from competent import Selector
from examples import (
    SERVICE_COSTS,
    drop_outputs,
    make_output_frame,
    make_service_outputs,
    take_outputs,
)

Y_TRAIN, TRAIN_OUTPUTS = make_service_outputs(3000)
Y_TEST, TEST_OUTPUTS = make_service_outputs(12_000, 1)


@pytest.mark.slow
def test_route_command_matches_library(run):
    table = make_output_frame(Y_TRAIN, drop_outputs(TRAIN_OUTPUTS, 0.05)).rename(
        columns={"useless_label": "Useless"}
    )
    table.assign(id=range(len(Y_TRAIN))).astype(object).fillna("no idea").to_csv(
        "answers.csv", index=False
    )
    make_output_frame(Y_TEST, TEST_OUTPUTS)[:500].to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    price_options = [
        part for pair in SERVICE_COSTS.items() for part in ("--price", "{}={}".format(*pair))
    ]
    code, out, err = run(
        "route", "answers.csv", "--target", "outcome", *price_options, "-o", "router"
    )
    assert code == 0, err
    assert "The best member, large, has accuracy" in out
    assert "Not used (--feature uses one): ['id']" in err
    code, out, err = run("predict", "router", "new.csv", "--budget", 8, "-o", "out.csv")
    assert code == 0, err
    model = Selector(costs=SERVICE_COSTS, budget=8).fit(
        None, Y_TRAIN, drop_outputs(TRAIN_OUTPUTS, 0.05)
    )
    expected, actual = (
        model.decide(None, take_outputs(TEST_OUTPUTS, slice(500))),
        pd.read_csv("out.csv"),
    )
    assert_array_equal(actual["prediction"], expected.label)
    assert_allclose(
        actual[["reliability", "cost"]], np.c_[expected.reliability, expected.cost], atol=1e-6
    )
    assert_array_equal(actual["asked"].str.contains("large"), expected.called[:, 3])


@pytest.mark.parametrize(
    ("prices", "message"),
    [
        (["small=1"], "at least two"),
        (["small=1", "large"], "write NAME=COST"),
        (["small=1", "large=2,5"], "write NAME=COST"),
        (["small=1", "huge=2"], "no column 'huge'"),
        (["small=1", "small_label=2"], "named twice"),
        (["small=1", "outcome=2"], "named twice"),
    ],
)
def test_invalid_prices_are_reported(run, prices, message):
    make_output_frame(Y_TRAIN, TRAIN_OUTPUTS)[:50].to_csv("answers.csv", index=False)
    options = [part for price in prices for part in ("--price", price)]
    code, _, err = run("route", "answers.csv", "--target", "outcome", *options)
    assert code == 1
    assert message in err
