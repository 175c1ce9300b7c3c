"""The forms for joining by an invitation, and for making an invitation."""

from django import forms
from django.contrib.auth.forms import UserCreationForm, UsernameField
from django.contrib.auth.validators import ASCIIUsernameValidator

from playground import limits


class JoinForm(UserCreationForm):
    # ASCII, so that no name passes for another in the dashboard.
    username = UsernameField(
        max_length=limits.NAME_CHARACTERS, validators=[ASCIIUsernameValidator()]
    )


class InvitationForm(forms.Form):
    note = forms.CharField(max_length=limits.NAME_CHARACTERS)
