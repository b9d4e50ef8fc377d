"""The ASGI application. `crewboard serve` runs it, once Django is set up."""

from channels.routing import ProtocolTypeRouter, URLRouter

from boards.project.handler import ThreadPoolASGIHandler
from boards.project.hosts import WebSocketHostValidator
from boards.realtime.routing import websocket_urlpatterns

application = ProtocolTypeRouter(
    {"http": ThreadPoolASGIHandler(), "websocket": WebSocketHostValidator(URLRouter(websocket_urlpatterns))}
)
