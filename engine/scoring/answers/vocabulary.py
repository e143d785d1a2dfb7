"""General English words, by the part they play in an answer. A domain's own words come from its data."""

import re
from functools import lru_cache


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _senses(text: str) -> tuple[frozenset[str], ...]:
    """Groups of words. Those of one group agree, and those of different groups do not."""
    return tuple(map(word_set, text.split("|")))


FUNCTION_WORDS = word_set("""
    a about above according across after all along also am among an and any are as at be because been before
    being below between both by can could d did do does during each every for from further had has have
    having he hence her here hers him his how i if in including into is it its just let ll m me my namely
    now of on once only or our out over overall per please plus re respectively s she so some such than that
    the their them then there therefore these they this those through thus to together under us ve via was
    we were what when where whereas which while who whom whose will with within would you your
""")
# Words with which models frame an answer. They name nothing, even with a capital letter.
FRAMING_WORDS = FUNCTION_WORDS | word_set("""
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
    year years yes mr mrs ms dr monday tuesday wednesday thursday friday saturday sunday
""")
# Words that any question or answer may have or do without. They do not say what it is about.
_GENERAL_WORDS = word_set("""
    account accumulate achieve actual add altogether amongst appear apply assign attain become belong
    calculate call carry categorize check classify collect combine come came compare compute consider
    consist contain cover create current currently decimal define describe designate determine
    different display earn entire equal ever exact examine exist express fall feature fetch field
    figure filter find fit fulfil function gain generate get give go gone held hold identify include indeed
    indicate individual instance involve kind label lead like link locate look made make many mark meet
    mention met minus much multiple obtain occur offer out part particular people person pick
    place point possess precisely present provide put qualify reach receive refer register relate remain
    report represent require respective retrieve return reveal round run satisfy say separate set several
    simply single situate sort specific specifically specify stand state store successfully system
    take taken tally tell took track turn use various went whole work worth write written wrote
""")
NEGATIONS = word_set("not no never neither nor none without cannot non nobody nothing zero unable lack lacks")
# Words that stand for a negation, as "zero sales" does for "no sales".
ABSENCES = (
    NEGATIONS | word_set("absent empty except excluding free missing null outside unknown unspecified") | {0}
)
# Words that take back what an answer says, wherever they stand.
RETRACTIONS = word_set("""
    actually although apologies apologize but correction discarded disregard error excluded fake false
    formerly guess guessing uncertain unconfirmed unsure unverified
    however ignore ignored inaccurate incorrect instead invalid mistake mistaken omitted oops originally
    outdated previously rather skipped sorry though unavailable unfortunately unknown unreliable wait wrong
""")
# These also hedge it, but only in its own sentence.
QUALIFIERS = RETRACTIONS | word_set("""
    allegedly alternatively assume assumed assuming believe candidate candidates claim claims could
    depending depends doubt doubtful either estimate estimated expect hypothetically if
    implausible likely may maybe might perhaps possibilities possibility possible possibly presumably
    probably questionable suppose supposedly suspect suspicious think unclear unlikely
""")
BOUNDS = word_set("above almost below between beyond exceeds exceeding least most nearly over than under")
# With these, a list says that it is only the start of a longer one.
PREVIEW_WORDS = word_set("example examples few first more others preview rest sample shown")
CONTRASTS = (
    _senses(
        "more higher greater larger longer bigger over above | fewer less lower smaller shorter under below"
    ),
    _senses("""
        most highest largest biggest greatest maximum max longest top best
        | least fewest lowest smallest minimum min shortest worst
    """),
    _senses("oldest earliest first | newest youngest latest last recent"),
    _senses("male males men man | female females women woman"),
    _senses("increase increased | decrease decreased"),
    _senses("before | after"),
)
AGGREGATES = _senses("average mean avg | total sum combined | median | maximum max | minimum min")
METRIC_UNITS = _senses("""
    cm centimeter centimeters centimetre centimetres | meter meters metre metres | km kilometers kilometres
    | kg kgs kilogram kilograms
""")
UNIT_WORDS = word_set("""
    mile miles ft foot feet inch inches lb lbs pound pounds gram grams ton tons tonnes cents pence m
    seconds minute minutes hour hours day days week weeks month months years
""").union(*METRIC_UNITS)
_POLARITIES = dict.fromkeys(word_set("yes true y t pos positive 1"), True) | dict.fromkeys(
    word_set("no false n f neg negative none 0"), False
)
_STEM_LETTERS = 6
_MAX_CODE_LETTERS = 4
_MAX_LETTERS = 40
_ENDING = re.compile(r"(?<=..)(?:(?<!e)ed|(?<=...)ing|(?<!s)s)$")
_REGIONAL = re.compile(r"(?<=\bgr)[ae](?=y)|(?<=\w\wo)u(?=r)|(?<=\w\wi)[sz](?=[aei])|(?<=\wt)(?:re|er)\b")


def polarity(word: str) -> bool | None:
    """Whether a word says yes or no, or None if it says neither."""
    return _POLARITIES.get(word)


def regional_spelling(text: str) -> str:
    """The same text for British and American spellings, such as `grey` and `gray`."""
    return _REGIONAL.sub("", text)


@lru_cache(maxsize=16_384)
def stem(word: str) -> str:
    """Enough of a word to know it in another form: `publishers`, `published`."""
    word = _ENDING.sub("", regional_spelling(word[:_MAX_LETTERS]))
    if len(word) > 2 and (word[-1] == "e" or word[-1] == word[-2]):
        word = word[:-1]
    elif word.endswith("y") and len(word) > 3:
        word = f"{word[:-1]}i"
    return word[:_STEM_LETTERS]


_GENERAL_STEMS = frozenset(map(stem, _GENERAL_WORDS.union(FRAMING_WORDS - FUNCTION_WORDS, UNIT_WORDS)))


@lru_cache(maxsize=16_384)
def is_telling(word: str) -> bool:
    """Whether the word says what a sentence is about."""
    is_idle = word in FRAMING_WORDS or word in NEGATIONS
    return len(word) > 2 and word.isalpha() and not is_idle and stem(word) not in _GENERAL_STEMS


def abbreviates(code: str, name: str) -> bool:
    """Whether a short code in capitals takes its letters from a name, as `USA` and `F` do."""
    if not (code.isupper() and code.isalpha() and len(code) <= _MAX_CODE_LETTERS <= len(name)):
        return False
    letters = iter(name.upper())
    is_quoted = code in name.split() or (len(code) > 1 and code in name)
    return not is_quoted and name[0].upper() == code[0] and all(letter in letters for letter in code)
