import pytest
from django.contrib.auth.models import User

from tests.playground.accounts.people import PASSWORD


@pytest.fixture
def ada(db):
    return User.objects.create_user("ada", password=PASSWORD, is_staff=True)
