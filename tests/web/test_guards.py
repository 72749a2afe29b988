"""Every request here goes to the test's own server. Other sites appear only as the values of headers."""

import re

import pytest

from lookalike import Item
from tests.support.making import png
from tests.support.processes import ROOT
from tests.web.serving import bearer, fetch, post, thumbnail_path

KEYS = [{"name": "reader", "key": "read"}, {"name": "tenant", "key": "tenant", "collections": ["other"]}]
THUMBNAIL = thumbnail_path("photos", "a")


def with_photo(server):
    server.create_collection("photos").add([Item("a", image=png(1))])
    return server


@pytest.fixture(scope="module")
def keyless(serve):
    return with_photo(serve(http_hosts=["Photos.example"]))


@pytest.fixture(scope="module")
def keyed(serve):
    return with_photo(serve(api_key="owner", api_keys=KEYS))


def statuses(server, headers):
    return {
        post(server, "CountItems", {"collection": "photos"}, headers)[0],
        fetch(server, THUMBNAIL, None, headers).status,
    }


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "photos.EXAMPLE:8443"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Origin": "https://photos.example"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "[bad"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:3000"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_only_its_own_names_and_pages_are_served(keyless, headers, status):
    assert statuses(keyless, headers) == {status}


def test_by_default_a_server_without_keys_has_no_other_name(server):
    assert [fetch(server, path, None, {"Host": "photos.example"}).status for path in ("/", "/metrics", "/healthz")] == [
        403,
        403,
        200,
    ]


def test_a_server_with_keys_has_any_name_unless_given_a_list(serve, keyed):
    host = {"Host": "lookalike:8080"}
    assert statuses(keyed, host) == {401}
    assert statuses(keyed, host | bearer("read")) == {200}
    assert statuses(serve(api_key="read", http_hosts=["photos.example"]), host | bearer("read")) == {403}


def test_keys_have_the_same_rights_as_over_grpc(keyed):
    assert statuses(keyed, bearer("wrong")) == {401}
    assert statuses(keyed, bearer("tenant")) == {403}
    assert post(keyed, "DeleteCollection", {"name": "photos"}, bearer("read"))[0] == 403
    tag = fetch(keyed, THUMBNAIL, None, bearer("read")).headers["ETag"]
    assert fetch(keyed, f"{THUMBNAIL}&key=read", None, {"If-None-Match": tag}).status == 401


def test_what_a_form_could_send_is_refused_and_nothing_is_shared(keyless):
    assert post(keyless, "DeleteCollection", {"name": "photos"}, {"Content-Type": "text/plain"})[0] == 415
    assert fetch(keyless, "/v1/DeleteCollection?name=photos").status == 405
    asked = fetch(keyless, "/v1/Search", None, {"Origin": "https://other.example"}, "OPTIONS")
    assert (asked.status, asked.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert keyless.collection("photos").count() == 1


@pytest.mark.parametrize("path", ["/", "/js/main.js", THUMBNAIL, "/absent"])
def test_every_answer_forbids_framing_embedding_and_sniffing(keyless, path):
    headers = fetch(keyless, path).headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert (headers["Cross-Origin-Resource-Policy"], headers["X-Content-Type-Options"]) == ("same-origin", "nosniff")


def test_the_page_can_be_linked_to_and_loads_only_its_own_files(keyed):
    page = fetch(keyed, "/", None, {"Sec-Fetch-Site": "cross-site"})
    links = re.findall(r'(?:src|href)="([^#"][^"]*)"', page.body.decode())
    assert "js/main.js" in links
    assert all((ROOT / "server/lookalike_server/web/page" / link).is_file() for link in links)
    assert {fetch(keyed, f"/{link}").status for link in links} == {200}
    assert fetch(keyed, "/js/../../server.py").status == 404
