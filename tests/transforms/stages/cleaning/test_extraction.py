import pytest
from hypothesis import given
from hypothesis import strategies as st

from edusieve.transforms.stages.cleaning import guard
from edusieve.transforms.stages.cleaning.extraction import Extract
from tests.crawls import CHINESE, GERMAN, html, prose

RUSSIAN = "Осенью листья желтеют, потому что дерево разрушает зелёный пигмент."


def reason(**page):
    return Extract().extract(**page)[0]


def text_of(body, content_type="text/html"):
    dropped_as, text = Extract().extract(html=body, content_type=content_type)
    assert dropped_as is None
    return text


def test_the_main_text_is_one_paragraph_a_line():
    assert text_of(html(prose(), "<script>let a = {};</script>").encode()) == prose()


def test_a_passage_that_the_layout_repeats_is_taken_once():
    first = prose().split("\n")[0]
    assert text_of(html(f"{prose()}\n{first}").encode()) == prose()


@pytest.mark.parametrize(
    "markup",
    [
        "<h3>What the farmer needs:</h3>" * 2,
        f"<table>{'<tr><td>What the farmer needs</td><td>A ladder of oak</td>' * 2}</table>",
        f"<pre>{'give(farmer, ladder, when=morning)<br>' * 2}</pre>",
    ],
    ids=["labels", "table rows", "code"],
)
def test_repeats_with_a_meaning_stay(markup):
    assert text_of(markup.encode()).count("farmer") == 2


def test_an_article_is_found_under_a_class_name_that_suggests_clutter():
    paragraphs = "".join(f"<p>{line}</p>" for line in prose().split("\n"))
    article = f'<article class="newsletter-post">{paragraphs}<footer>Share this</footer></article>'
    page = "<p>Sign in</p>" + "<div>" * 8
    assert text_of((page + article).encode()) == prose()
    clutter = f'<main><p>A photograph</p></main><div class="newsletter-box">{paragraphs}</div>'
    assert text_of((page + clutter).encode()) == "Sign in\nA photograph"


@pytest.mark.parametrize(
    ("text", "encoding", "header", "meta"),
    [
        (GERMAN, "utf-8", None, None),
        (GERMAN, "utf-8", "iso-8859-1", "iso-8859-1"),
        (GERMAN, "utf-8-sig", "koi8-r", None),
        (GERMAN, "utf-16", "utf-8", None),
        (GERMAN + " „5 €“", "cp1252", "ISO-8859-1", None),
        (RUSSIAN, "koi8-r", '"koi8-r"', "windows-1251"),
        (RUSSIAN, "cp1251", "nonsense", "windows-1251"),
        (RUSSIAN, "cp1251", None, None),
        (CHINESE, "gbk", None, None),
        (CHINESE + "𠀀", "gb18030", None, "gb2312"),
        ("①番目の髙い山", "cp932", "Shift_JIS", None),
        ("日本の山", "iso2022_jp", "iso-2022-jp", None),
        ("똠방각하", "cp949", "euc-kr", None),
        ("Plain words", "ascii", None, "utf-16"),
    ],
)
def test_a_page_is_read_in_its_own_encoding(text, encoding, header, meta):
    body = html(text, f'<meta charset="{meta}">' if meta else "").encode(encoding)
    assert text_of(body, f"text/html; charset={header}" if header else None) == text


def test_no_byte_is_silently_left_out():
    assert text_of(b"<p>Gr\xf6sse</p>", "text/html; charset=utf-8") == "Gr\ufffdsse"
    assert text_of("<p>Größe 大小".encode()[:-1], "text/html; charset=utf-8") == "Größe 大\ufffd"


def test_text_that_was_encoded_twice_is_mended():
    text = "Voilà: the miller\u2019s crème brûlée"
    assert text_of(html(text.encode().decode("cp1252")).encode()) == text


def test_a_stray_byte_leaves_a_page_in_utf8():
    assert text_of(html(GERMAN).encode() + b"<!-- \xa9 -->", "text/html; charset=latin1") == GERMAN


def test_xhtml_may_close_any_tag_in_itself():
    body = html(prose(), '<title/><script src="a.js" />').encode()
    assert text_of(body, "application/xhtml+xml") == prose()


@pytest.mark.parametrize(
    "make",
    [
        lambda: "<div>word " * 50_000,
        lambda: "".join(f"<p><FONT size={n}>word</p>" for n in range(20_000)),
        lambda: f"<p><font title={'a' * 100_000}></p>" + "<p>word</p>" * 30_000,
        lambda: "<p " + " ".join(f"word{n}" for n in range(500_000)) + ">",
        lambda: "".join(f"<body a{n}>" for n in range(120_000)),
    ],
    ids=["deep", "unclosed styles", "long unclosed style", "endless tag", "bodies"],
)
def test_markup_that_stalls_or_swells_the_parser_is_dropped_and_named(make, monkeypatch, caplog):
    monkeypatch.setattr(guard, "CPU_SECONDS", 0.3)
    assert reason(html=make().encode(), url="https://odd.example/") == "too_complex"
    assert "https://odd.example/" in caplog.text


def test_large_but_sound_markup_is_kept():
    image = f'<img src="data:{"A" * 300_000}" data-words="{"a b " * 50_000}">'
    styled = "".join(f"<p><b id={n}>word</b></p>" for n in range(5000))
    assert text_of((image + styled).encode()).count("word") == 5000


@pytest.mark.parametrize(
    "start",
    [
        "<pre><?x?></pre>",
        "<body data-tex=a class=katex>",
        "<body id=S:0><template id=B:0></template>",
    ],
)
def test_markup_that_fuzzing_found(start):
    assert text_of(f"{start}<p>word".encode()) == "word"


def test_a_table_cannot_swell_into_empty_cells():
    table = "<table><tr>" + "<td colspan=99>a" * 100 + "<tr><td>b<td>c" * 100
    assert len(text_of(table.encode())) < len(table)


def test_an_old_page_may_leave_thousands_of_tags_open():
    assert text_of(b"<span>word " * 3000).count("word") == 3000


ARTICLE = "".join(f"<p>{line}</p>" for line in prose().split("\n"))
LOADING = '<!--$?--><template id="B:1"></template><p>One moment</p><!--/$-->'
LINKS = "".join(f'<li><a href="/{n}">Another page, number {n}</a>' for n in range(9))


@pytest.mark.parametrize(
    "body",
    [
        f"<noscript>Switch scripts on.</noscript><div><noscript>{ARTICLE}</noscript></div>",
        f'<main>{LOADING}</main><div hidden id="S:1">{ARTICLE}</div>',
        f'<div hidden id="S:1">{ARTICLE}</div>',
        f'<div><template shadowrootmode="open">{ARTICLE}</template></div>',
        f'<div style="display: none">{ARTICLE}</div>',
        f'<form class="has-sidebar">{ARTICLE}<div class="sidebar">{prose(1, 1)}</div></form>',
        f"<div>{ARTICLE}<ul>{LINKS}</ul></div><footer>{prose(1, 1)}</footer>",
        f'{ARTICLE}<p hidden>a</p><p style="DISPLAY:none">b</p><i class="sr-only">c</i>',
        ARTICLE.replace("er", "e&shy;r").replace("an", "a&#x200b;<wbr>n"),
    ],
    ids="noscript streamed unplaced shadow hidden wrapper links unseen hyphens".split(),
)
def test_the_article_is_found_and_nothing_else(body):
    assert text_of(f"<body>{body}".encode()) == prose()


def test_a_title_stays_though_it_is_a_link_outside_the_article():
    title = '<div><h1><a href="/q">Why do gears slip?</a></h1><a href="/ask">Ask</a></div>'
    assert text_of(f"{title}<div>{ARTICLE}</div>".encode()) == f"Why do gears slip?\n{prose()}"


def test_code_stays_though_it_lies_beside_the_prose():
    assert text_of(f"<div>{ARTICLE}</div><pre>a</pre>".encode()) == f"{prose()}\n```\na\n```"


def test_a_section_of_a_manual_may_be_about_cookies():
    sections = '<section id="cookies"><h2 id="login">A</h2></section>'
    sections += '<div class="section" id="sharing">B</div><aside><pre>c</pre></aside>'
    assert text_of(f"<body>{sections}".encode()) == "A\nB\n```\nc\n```"


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ('<meta name="ROBOTS" content="index,NoAI">', "opted_out"),
        ('<meta name="tdm-reservation" content="1">', "opted_out"),
        ('<meta name="tdm-reservation" content="0">', None),
        ('<meta name="robots" content="noimageai, noindex">', None),
        ('<meta name="keywords" content="noai"><meta name><meta name="robots">', None),
    ],
)
def test_a_tag_may_opt_out_of_training(tag, expected):
    body = html(prose(), tag).encode()
    assert reason(html=body) == expected
    assert Extract(keep_opted_out=True).extract(html=body)[0] is None


def test_pages_without_html():
    pages = [{"text": " \n"}, {"text": "é" * (5 << 20)}, {"fault": "not_html"}, {"text": "Text"}]
    assert [reason(**page) for page in pages] == ["empty_text", "too_large", "not_html", None]


_PIECES = """<p> </p> <table> <td> <svg> <frameset> <!-- <pre> <ol> <li> <template> &#0; &#xd800; é
<math> <span> </span> <code> <sup> <tr> <template/id=B:0> <div/id=S:0> <img/alt=$x$> $ ` \\( \\)"""


@given(st.lists(st.binary(max_size=8) | st.sampled_from(_PIECES.encode().split())))
def test_any_bytes_give_text_or_a_reason(pieces):
    dropped_as, text = Extract().extract(html=b"".join(pieces))
    assert dropped_as == (None if text.strip() else "empty_text")
