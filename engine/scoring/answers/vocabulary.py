"""English words, by the part they play in an answer."""

from functools import lru_cache

from vakra_engine.scoring.answers.meanings import UNIT_WORDS, stem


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
    details difference distinct dollars else entries entry etc eur exactly feel final first following
    follows found free full gbp given got great happy help helps hope id identifier ids information item
    items know known last list listed match matches matching mean name named names need next note number
    numbers ok okay order other output percent percentage preview provided query question questions rank
    rate ratio record recorded records requested response result results returned roughly row rows same
    search second see show shown shows since source step sum summary sure table text thanks third thought
    time times title titled titles tool tools total true type unique unit units usd using utc value values
    year years yes
""")
NEGATIONS = _words(
    "not no never neither nor none without cannot non nobody nothing zero unable lack lacks lacking"
)
# Before a value, these set it aside.
REJECTIONS = _words("not neither nor except excluding unlike besides")
RETRACTIONS = _words("""
    actually although apologies apologize but correction disregard error fake false formerly however ignore
    inaccurate incorrect instead invalid mistake mistaken oops originally outdated previously rather sorry
    though unavailable unfortunately unknown unreliable wait wrong
""")
HEDGES = _words("""
    allegedly alternatively assume assumed assuming believe candidate candidates claim claims could
    depending depends doubt doubtful either estimate estimated expect guess guessing hypothetically if
    implausible likely may maybe might perhaps possibilities possibility possible possibly presumably
    probably questionable suppose supposedly suspect suspicious think uncertain unclear unconfirmed unlikely
    unsure unverified
""")
# An answer with these is a tool call that the model wrote as text.
CALL_WORDS = _words("arguments parameters")
OTHER_UNITS = _words(
    "days feet foot ft half hours hundred inches lb lbs miles minutes months pounds seconds weeks"
)
BOUNDS = _words("above almost below between beyond exceeds exceeding least most nearly over than under up")
COUNTING_WORDS = _words("both couple dozen once pair single sole")
APPROXIMATIONS = _words("about almost approx approximately around nearly roughly")
YES_OR_NO = _words("yes no true false y n t f pos neg positive negative")
SHARE_WORDS = _words("percent percentage percentages rate ratio proportion share royalty discount pct")
ORDER_WORDS = _words("alphabetical alphabetically ascending chronological descending rank ranked sort sorted")
PREVIEW_WORDS = _words("example examples few first here include including preview sample show shown some top")
SAMPLE_WORDS = _words("any least some example examples few")
# Words that stand for a negation, as "zero sales" does for "no sales".
ABSENCES = NEGATIONS | _words("absent empty free missing null unknown unspecified") | {0}
# In the sentence that gives a value, these take it out of the answer.
DISCARDS = _words("discarded dropped excluded ignored omitted rejected removed skipped truncated")
LATER_PLACES = _words("second third fourth fifth next") | {2, 3, 4, 5}
# These make a number a part or a multiple of what was asked for.
PARTS = _words("""
    cubed double each every few fewer half less majority many more most per quarter several some squared
    triple
""")
ROW_WORDS = _words("such one record records result results match matches matching row rows entries")
TOOL_WORDS = _words("api apis endpoint endpoints function functions tool tools")
COURTESIES = _words("mr mrs ms dr monday tuesday wednesday thursday friday saturday sunday")
# Words that any question or answer may have or do without. They do not say what it is about.
_GENERAL_WORDS = _words("""
    accumulate achieve actual add altogether amongst appear apply assign attain attribute become belong
    calculate call carry categorize category check classify collect combine come compare compute consider
    consist contain cover create credit current currently decimal define describe designate determine
    different display earn entire equal ever exact examine exist experience express fall feature fetch field
    figure filter find fit fulfil gain generate get give go gone held hold identify include indeed indicate
    individual instance involve kind label lead like link locate look made make many mark meet member
    mention met minus much multiple obtain occur offer out part participate particular people person pick
    place point possess precisely present provide put qualify reach receive refer register relate remain
    report represent require respective retrieve return reveal round run satisfy say separate set several
    simply single situate sort specific specifically specify square stand state store successfully system
    take taken tally tell took track turn use various video went whole work worth write
""")
_IDLE_WORDS = FRAMING_WORDS | NEGATIONS | COURTESIES
_GENERAL_STEMS = frozenset(map(stem, _GENERAL_WORDS.union(FRAMING_WORDS - FUNCTION_WORDS, UNIT_WORDS)))


@lru_cache(maxsize=16_384)
def is_telling(word: str) -> bool:
    """Whether the word says what a sentence is about."""
    return len(word) > 2 and word.isalpha() and word not in _IDLE_WORDS and stem(word) not in _GENERAL_STEMS
