"""The OpenAPI document at `/api/schema/`, and the vendored Swagger UI at `/api/docs/`."""

from collections.abc import Callable
from functools import wraps

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe

from crews.api.authentication import authenticate_api_key
from crews.api.errors import build_unauthenticated_response
from crews.api.openapi import build_openapi_schema

View = Callable[[HttpRequest], HttpResponse]


def require_key_or_login(view: View) -> View:
    """Decorate a read-only `view` so that it admits an API key or a signed-in user."""

    @wraps(view)
    def check_access(request: HttpRequest) -> HttpResponse:
        if authenticate_api_key(request) or request.user.is_authenticated:
            return view(request)
        accepts_html = "text/html" in request.headers.get("Accept", "")
        return redirect_to_login(request.path) if accepts_html else build_unauthenticated_response()

    return csrf_exempt(login_not_required(require_safe(check_access)))


@require_key_or_login
def serve_openapi_schema(request: HttpRequest) -> HttpResponse:
    return JsonResponse(build_openapi_schema())


@require_key_or_login
def serve_api_docs(request: HttpRequest) -> HttpResponse:
    # The page embeds the document, since the script could not fetch it with the caller's key.
    return render(request, "api/docs.html", {"openapi_document": build_openapi_schema()})
