"""The HTML fragments with which a view answers a form or a button that htmx has sent."""

from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.text import capfirst

from crews.common.exceptions import ApplicationError, FieldError, InvalidInputError

# These override the sender's own attributes. `static/common/forms.js` then moves each error beside its field.
_ERROR_SWAP_HEADERS = {"HX-Retarget": "#toasts", "HX-Reswap": "innerHTML", "HX-Reselect": ".toast"}


def is_htmx_request(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def render_message(message: str, link: str = "") -> HttpResponse:
    """Confirm an action with `message`, and offer `link` as the URL of whatever the action created."""
    return HttpResponse(render_to_string("common/forms.html#message", {"message": message, "link": link}))


def render_one_time_value(title: str, value: str, hint: str) -> HttpResponse:
    """Show the secret `value` in a dialog, so that it appears in no URL and no browser history."""
    context = {"title": title, "value": value, "hint": hint}
    return HttpResponse(render_to_string("accounts/one_time_value.html", context))


def render_errors(request: HttpRequest, error: ApplicationError, status: int) -> HttpResponse:
    """Render each field error of `error`, or else its message. The form is not replaced, so it keeps its input."""
    if isinstance(error, InvalidInputError):
        errors = [(item.field, _format_field_error(request, item)) for item in error.field_errors]
    else:
        errors = [("", str(error))]
    html = render_to_string("common/forms.html#errors", {"errors": errors})
    return HttpResponse(html, status=status, headers=_ERROR_SWAP_HEADERS)


def _format_field_error(request: HttpRequest, error: FieldError) -> str:
    """Return `error` as a sentence, which names the field only if the form has no control to show it beside."""
    group_prefixes = (f"{error.field}.", f"{error.field}:")
    has_control = any(
        name == error.field or name.startswith(group_prefixes) for name in (*request.POST, *request.FILES)
    )
    if error.field and not has_control:
        return f"{error.field}: {error.message}"
    if has_control and error.message.startswith(("is ", "must ", "may ")):
        return f"This {error.message}"
    return str(capfirst(error.message))
