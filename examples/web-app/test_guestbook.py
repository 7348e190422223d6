from guestbook import app


def test_a_guest_is_remembered():
    app.test_client().post("/", data={"name": "First guest"})
    assert "<li>First guest</li>" in app.test_client().get("/").text
