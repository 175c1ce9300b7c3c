"""The dashboard's Users pages."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib import admin, messages
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from unfold.admin import ModelAdmin
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from playground.accounts.models import owner_of
from playground.installation.ownership import OWNED

ADMIN_RIGHTS = ("is_active", "is_staff", "is_superuser")  # it takes all three to manage users

admin.site.unregister([User, Group])


class LastAdminError(ValidationError):
    """A change would leave nobody who can manage users."""


def require_another_admin(leaving: Iterable[User]) -> None:
    """Raises unless an admin stays. One made by `hotloop up` who never came in doesn't count."""
    admins = set(User.objects.filter(**dict.fromkeys(ADMIN_RIGHTS, True)))
    staying = admins - set(leaving)
    if staying != admins and not any(a.last_login or a.has_usable_password() for a in staying):
        raise LastAdminError(
            "Nothing was changed, since nobody would be left to manage users. First make another "
            "user staff and superuser, and see that they can sign in."
        )


class RightsForm(UserChangeForm):
    def clean(self) -> None:
        super().clean()
        if not all(self.cleaned_data.get(right) for right in ADMIN_RIGHTS):
            require_another_admin([self.instance])


@admin.register(User)
class StaffAdmin(UserAdmin, ModelAdmin):
    form = RightsForm
    add_form = UserCreationForm
    change_password_form = AdminPasswordChangeForm
    list_display = ("username", "is_staff", "is_superuser", "is_active", "last_login")
    list_filter = ()
    fieldsets = ((None, {"fields": ("username", "password", *ADMIN_RIGHTS)}),)

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        """Forbids renaming a user, since workspaces and runs are kept under the name."""
        return ["username"] if obj else []

    def get_deleted_objects(self, objs: Sequence[User], request: HttpRequest) -> tuple[Any, ...]:
        """Adds the users' work to Django's list of what goes, which follows only foreign keys."""
        require_another_admin(objs)
        listed, counts, *blockers = super().get_deleted_objects(objs, request)
        owners = [owner_of(user.username) for user in objs]
        for model, noun in OWNED.items():
            if count := model.objects.filter(owner__in=owners).count():
                counts[f"{noun}s"] = count
                listed.append(f"Their {count:,} {noun}{pluralize(count)}, for good")
        return listed, counts, *blockers

    def delete_view(self, request: HttpRequest, *given: Any, **named: Any) -> HttpResponse:
        try:
            return super().delete_view(request, *given, **named)
        except LastAdminError as error:
            return _refused(request, error)

    def response_action(self, request: HttpRequest, *given: Any, **named: Any) -> HttpResponse:
        try:
            return super().response_action(request, *given, **named)
        except LastAdminError as error:
            return _refused(request, error)


def _refused(request: HttpRequest, error: LastAdminError) -> HttpResponse:
    messages.error(request, error.message)
    return redirect("admin:auth_user_changelist")
