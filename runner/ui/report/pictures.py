"""The pictures that the model saw, as part of the page."""

import base64
from collections.abc import Iterator, Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.model.pictures import MEDIA_TYPES
from agent_box.runner.ui.report.markup import Html, tag
from agent_box.runner.workspace.store import Store

Holder = ev.MessageAdded | ev.CallFinished


class Pictures:
    """Holds the pictures that fit in `room` bytes: first the user's, and then the latest."""

    def __init__(self, store: Store, events: Sequence[ev.Event], room: int) -> None:
        self._urls: dict[tuple[int, ev.Image], str] = {}
        holders = [event for event in reversed(events) if isinstance(event, Holder) and event.images]
        for holder in sorted(holders, key=lambda event: isinstance(event, ev.CallFinished)):
            for image in holder.images:
                if room > 0 and image.media_type in MEDIA_TYPES.values():  # a bundle's type could be any text
                    url = f"data:{image.media_type};base64,{base64.b64encode(store.get(image.digest)).decode()}"
                    room -= len(url)
                    if room >= 0:
                        self._urls[id(holder), image] = url

    def of(self, holder: Holder) -> Iterator[Html]:
        """Yields an event's pictures, or a remark for each that is left out."""
        for image in holder.images:
            if url := self._urls.get((id(holder), image)):
                yield Html(f'<img class="picture" alt="A picture that the model was given" src="{url}">')
            else:
                yield tag("p.dim.small", "A picture is left out here, to keep this page small.")
