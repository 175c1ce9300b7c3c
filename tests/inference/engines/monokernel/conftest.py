import pytest

from inference.engines.monokernel.plan import Card
from tests.inference.engines.monokernel.variants import SMALL, VARIANTS, plan_for


@pytest.fixture(scope="session", params=VARIANTS)
def engine(request, build_engine, gpu):
    return build_engine(plan_for(request.param, Card.of(gpu)))


@pytest.fixture(scope="session", params=SMALL)
def small_engine(request, build_engine, gpu):
    return build_engine(plan_for(request.param, Card.of(gpu)))
