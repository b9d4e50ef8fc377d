"""A response that is awaited on the event loop, so that waiting holds no thread and no database connection."""

from collections.abc import Awaitable, Callable

from django.http import HttpResponse, HttpResponseBase


class DeferredResponse(HttpResponse):
    """A placeholder that a view returns to make the server await `get_response` for the real response."""

    def __init__(self, get_response: Callable[[], Awaitable[HttpResponseBase]]) -> None:
        super().__init__()
        self._get_response = get_response

    async def resolve_response(self) -> HttpResponseBase:
        """Await the real response, and copy to it the headers that middleware set on this placeholder."""
        response = await self._get_response()
        for header, value in self.items():
            response.setdefault(header, value)
        return response
