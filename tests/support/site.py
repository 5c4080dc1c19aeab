"""A web site on loopback."""

from tests.support.http import Response, Server


def page(html, **headers):
    return Response(body=html, headers={"Content-Type": "text/html; charset=utf-8", **headers})


def moved(to):
    return Response(302, headers={"Location": to})


class Site(Server):
    """`pages` maps a path, with or without its query, to a Response or to a function of the request."""

    def __init__(self):
        super().__init__()
        self.pages, self.seen = {}, []

    @property
    def host(self):
        return f"127.0.0.1:{self.port}"

    def handle(self, request):
        self.seen.append(request)
        found = self.pages.get(request.path) or self.pages.get(request.path.partition("?")[0])
        return found(request) if callable(found) else found or Response(404, "No such page")
