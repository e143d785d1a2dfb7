"""English words, by the part they play in an answer."""

from collections.abc import Set


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUNCTION_WORDS = _words("""
    a about above according across after all along also am among an and any are as at be because been before
    being below between both by can could d did do does during each every for from further had has have
    having he hence her here hers him his how i if in including into is it its just let ll m me my namely
    now of on once only or our out over overall per please plus re respectively s she so some such than that
    the their them then there therefore these they this those through thus to together under us ve via was
    we were what when where whereas which while who whom whose will with within would you your
""")
# Words with which models frame an answer. They name nothing, even with a capital letter.
FRAMING_WORDS = FUNCTION_WORDS | _words("""
    additional alphabetical amount analysis answer answers anything approx approximately around ascending
    associated available average based breakdown calculation called certainly column columns complete
    conclusion corresponding count counts criteria data database dataset date dates descending detail
    details difference distinct dollars else entries entry eur exactly feel final first following follows
    found free full gbp given got great happy help helps hope id identifier ids information item items know
    known last list listed match matches matching mean name named names need next note number numbers ok
    okay order other output percent percentage preview provided query question questions rank rate ratio
    record recorded records requested response result results returned roughly row rows same search second
    see show shown shows since source step sum summary sure table text thanks third time times title titled
    titles tool tools total true type unique unit units usd using utc value values year years yes
""")
NEGATIONS = _words("not no never neither nor none without cannot non nobody nothing zero unable")
# Before a value, these set it aside.
REJECTIONS = _words("not neither nor except excluding unlike besides")
RETRACTIONS = _words("""
    actually although apologies apologize but correction disregard error fake false formerly however ignore
    inaccurate incorrect instead invalid mistake mistaken oops originally outdated previously rather sorry
    though unavailable unfortunately unknown unreliable wait wrong
""")
HEDGES = _words("""
    alternatively assume assumed assuming believe candidate candidates could depending depends either
    estimate estimated guess guessing hypothetically if likely may maybe might perhaps possibilities
    possibility possible possibly presumably probably suppose suspect think uncertain unclear unsure
""")
# An answer with these is a tool call that the model wrote as text.
CALL_WORDS = _words("arguments parameters")
OTHER_UNITS = _words(
    "days feet foot ft half hours hundred inches lb lbs miles minutes months pounds seconds weeks"
)
BOUNDS = _words("above almost below between beyond exceeds exceeding least most nearly over than under up")
APPROXIMATIONS = _words("about almost approx approximately around nearly roughly")
YES_OR_NO = _words("yes no true false y n t f pos neg positive negative")
SHARE_WORDS = _words("percent percentage percentages rate ratio proportion share royalty discount pct")
ORDER_WORDS = _words("alphabetical alphabetically ascending chronological descending rank ranked sort sorted")
SAMPLE_WORDS = _words("any least some example examples few")

_OPPOSITES = [
    (_words("more higher greater larger longer"), _words("fewer less lower smaller shorter")),
    (
        _words("most highest largest biggest greatest maximum longest"),
        _words("fewest lowest smallest minimum shortest"),
    ),
    (_words("oldest earliest"), _words("newest youngest latest")),
    (_words("increase increased"), _words("decrease decreased")),
    (_words("male males"), _words("female females")),
]


def opposite_word(question: Set[object], answer: Set[object]) -> str | None:
    """A word of the answer that turns the question round, as `fewer` does to `more`."""
    for pair in _OPPOSITES:
        for asked, other in (pair, pair[::-1]):
            if asked & question and not other & question and not asked & answer and other & answer:
                return min(other & answer)
    return None


def stem(word: str) -> str:
    """Enough of a word to know it in another form: `publishers`, `published`."""
    return word.removesuffix("s")[:5]
