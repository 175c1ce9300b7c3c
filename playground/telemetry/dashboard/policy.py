"""Sets the admin's content security policy, which allows nothing from another host."""

from django.http import HttpRequest, HttpResponse

from playground.content_policy import POLICY, View

# django-unfold evaluates its Alpine.js attributes, and sets its colours in a <style>.
ADMIN_POLICY = (
    f"{POLICY}; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:"
)


def admin_policy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if request.path.startswith("/admin/"):
            response.headers["Content-Security-Policy"] = ADMIN_POLICY
        return response

    return middleware
