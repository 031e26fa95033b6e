import gzip
import pickle

import pytest

from edusieve.models.errors import EdusieveError
from edusieve.transforms.stages.block_sites import BlockSites, SiteList

LIST = (
    "# Ours\nbad.example\n\n  *.Wild.example.  # note\nhttps://url.example:8080/\n"
    "0.0.0.0 one.example two.example\nbücher.example\nsub.mixed.example\n203.0.113.9\n"
    "https://www.pages.example/One?id=2#top\npages.example/caf%C3%A9/\n"
    f"https://www.pasted.example/\nlong.example/{'a' * 3000}\n"
)
BLOCKED = [
    "https://bad.example/a",
    "http://me:pw@A.B.BAD.example.:81/",
    "bad.example/no-scheme",
    "http://wild.example",
    "http://url.example/x",
    "http://two.example",
    "http://xn--bcher-kva.example",
    "http://www.bücher.example",
    "http://sub.mixed.example",
    "http://203.0.113.9/",
    "http://pages.example/One?id=2",
    "https://WWW.pages.example/One?id=2#end",
    "https://pages.example/café",
    "https://pasted.example/a",
    f"https://long.example/{'a' * 3000}"[:2000],
]
FREE = [
    "https://notbad.example/bad.example",
    "http://bad.example.org",
    "http://bad.example@good.example",
    "http://mixed.example",
    "http://0.0.0.0",
    "http://pages.example/",
    "http://someone.pasted.example/",
    "http://pages.example/One",
    "http://pages.example/one?id=2",
    "http://pages.example/One?id=21",
    "http://sub.pages.example/One?id=2",
    "good.example/?from=http://bad.example",
    "http://[broken",
    "",
    None,
]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("plain.txt", LIST.encode()),
        ("windows.txt", LIST.replace("\n", "\r\n").encode("utf-8-sig")),
        ("powershell.txt", LIST.encode("utf-16")),
        ("packed.gz", gzip.compress(LIST.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_listed_sites_and_their_subdomains_are_dropped(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    found = BlockSites((SiteList.at(str(tmp_path / name)),)).lines(BLOCKED + FREE)
    assert (found != 0).tolist() == [True] * len(BLOCKED) + [False] * len(FREE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.example\nb.example/blog/*\n", "line 2, 'b.example/blog/\\*', is not a site"),
        ("\n", "it is empty"),
        ("10.0.0.0/8\n", "line 1"),
        ("b,example/page\n", "line 1"),
        ("a.example,adult\n", "line 1"),
        ("Sites to block\n", "line 1"),
    ],
)
def test_a_list_that_would_block_the_wrong_pages_is_refused(tmp_path, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(EdusieveError, match=message):
        SiteList.at(str(tmp_path / "list"))


def test_only_a_reference_travels_and_a_worker_checks_it(tmp_path):
    path = tmp_path / "list"
    path.write_text("".join(f"site{n}.example\n" for n in range(10_000)))
    sites = SiteList.at(str(path))
    assert len(pickle.dumps(sites)) < 1000
    (tmp_path / "edited").write_text("other.example\n")
    with pytest.raises(EdusieveError, match="changed after launch"):
        SiteList(str(tmp_path / "edited"), sites.checksum).has([])
