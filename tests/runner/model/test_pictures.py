import base64
import io
import random

import pytest
from PIL import Image

from agent_box import UsageError
from agent_box.runner.log.history import MAX_IMAGES
from agent_box.runner.model.pictures import MAX_SENT_BYTES, MAX_SIDE, BadPicture, fit_picture
from tests.support.model_server import error, say


def picture(width, height, form="PNG", mode="RGB", **options):
    encoded = io.BytesIO()
    Image.new(mode, (width, height)).save(encoded, form, **options)
    return encoded.getvalue()


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_small_picture_is_sent_as_it_is(form):
    data = picture(30, 20, form)
    fitted = fit_picture(data)
    assert (fitted.data, fitted.media_type, fitted.summary) == (data, f"image/{form.lower()}", "30x20 pixels")


def test_a_large_picture_is_brought_within_the_bounds():
    noise = io.BytesIO()
    Image.frombytes("RGB", (2400, 600), random.Random(1).randbytes(2400 * 600 * 3)).save(noise, "PNG")
    fitted = fit_picture(noise.getvalue())
    assert len(fitted.data) <= MAX_SENT_BYTES and max(Image.open(io.BytesIO(fitted.data)).size) <= MAX_SIDE
    assert "scaled down from 2400x600" in fitted.summary


def test_deep_grey_stays_grey():
    encoded = io.BytesIO()
    Image.new("I;16", (2100, 10), 32768).save(encoded, "PNG")
    assert Image.open(io.BytesIO(fit_picture(encoded.getvalue()).data)).getpixel((0, 0)) == (128, 128, 128)


def test_too_many_pixels_are_refused():
    with pytest.raises(BadPicture, match="pixels"):
        fit_picture(picture(8000, 8000, mode="1"))


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP"])
def test_any_damage_gives_a_picture_or_a_reason(form):
    chance = random.Random(form)
    exif = Image.Exif()
    exif[0x0112] = 6  # rotated
    whole = picture(16, 16, form, exif=exif)
    refused = 0
    for _ in range(200):
        data = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
        data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            assert fit_picture(bytes(data)).media_type.startswith("image/")
        except BadPicture:
            refused += 1
    assert refused


def test_a_mention_attaches_only_the_repos_own_picture(core):
    core.commit({"docs/a b.png": picture(4, 4)})
    (core.folder / "private.png").write_bytes(picture(5, 5))
    run = core.run(prompt=f'Compare @"docs/a b.png" with @{core.folder}/private.png.')
    assert run.server.requests[0].raw.count(b"data:image/png") == 1 and "--attach" in run.notices
    assert base64.b64encode(picture(4, 4)) in run.server.requests[0].raw


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [("a.png", b"text", "damaged"), ("a.bin", b"\0\1", "neither"), ("a.txt", None, "No such")],
)
def test_an_attachment_that_cannot_be_used_is_named(core, name, data, cause):
    if data:
        (core.folder / name).write_bytes(data)
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        core.run(attach=[core.folder / name])


def test_a_text_file_is_attached_as_text(core):
    (core.folder / "notes.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert "notes.txt:\n```\none\ntwo" in core.run(attach=[core.folder / "notes.txt"]).server.requests[0].text


def test_a_model_without_vision_gets_a_note(core):
    core.commit({"a.png": picture(4, 4)})
    run = core.run(error(400, "Image input is not supported by this model"), say("Blind."), prompt="See @a.png")
    last = run.expect("completed").server.requests[-1]
    assert b"data:image" not in last.raw and "can't see pictures" in last.text


def test_a_request_holds_a_bounded_number_of_pictures(core):
    core.commit({"a.png": picture(4, 4)})

    async def talk(session):
        for _ in range(MAX_IMAGES + 5):
            await session.turn("See @a.png")

    counts = [seen.raw.count(b"data:image") for seen in core.converse(talk, context_window=500_000).server.requests]
    assert max(counts) == MAX_IMAGES and 0 < counts[-1] < MAX_IMAGES
