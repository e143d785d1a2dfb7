"""What common English words in table and column names say about the data."""

from typing import TypeVar

T = TypeVar("T")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _pairs(text: str) -> dict[str, str]:
    """Parses `short=long` pairs into a dictionary. A hyphen stands for a space, as in `dob=birth-date`."""
    return dict(pair.replace("-", " ").split("=") for pair in text.split())


def _by_word(groups: dict[T, str]) -> dict[str, T]:
    """Turns lists of words, each under a key, into a look-up of the key by the word."""
    return {word: key for key, words in groups.items() for word in words.split()}


ABBREVIATIONS = _pairs("""
    acct=account addr=address amt=amount avg=average cat=category cnt=count create=creation
    cust=customer dept=department desc=description dest=destination dob=birth-date dt=date emp=employee
    fname=first-name forename=first-name indep=independence lname=last-name loc=location lvl=level
    max=maximum mgr=manager min=minimum nbr=number nm=name no=number num=number ord=order
    org=organisation pct=percentage perc=percentage pop=population prod=product pubdate=publication-date
    qty=quantity rep=representative surname=last-name tel=phone txn=transaction yr=year ytd=year~to~date
    zipcode=zip-code appt=appointment bal=balance inv=invoice mfr=manufacturer nr=number pmt=payment
    rain=rainfall temp=temperature arr=arrival dep=departure sched=scheduled tz=time-zone tzone=time-zone
    ts=time reg=registration ins=insurance pymt=payment svc=service cd=code flg=flag
    percap=per-capita alt=altitude elev=elevation dist=distance mgmt=management info=information
""")
ACRONYMS = _words("abv ean eur gbp gdp gnp gpa ibu id isbn iso mpaa msrp sku url usd vat")
_UNITS_AS_WRITTEN = _words("""
    cm km kg mg mm ml ms m g lb lbs oz ft mph kph cents pence dollars euros bytes grams miles metres
    meters seconds minutes hours days weeks months years
""")
# How the last word of a column's name is said, where it is a unit.
UNITS = {unit: unit for unit in _UNITS_AS_WRITTEN} | _pairs("""
    c=°C f=°F eur=EUR gbp=GBP usd=USD gb=GB kb=KB mb=MB kmh=km/h kw=kW kwh=kWh hrs=hours mins=minutes
    sec=seconds secs=seconds sqft=ft² sqm=m²
""")
# What a column that is named only by its unit measures.
MEASURED_IN = _by_word({
    "size": "bytes gallons litres liters ounces",
    "weight": "grams kilograms",
    "duration": "milliseconds seconds minutes",
    "distance": "kilometres kilometers miles",
})  # fmt: skip

FILE_WORDS = _words("copy csv data dataset dim export final list sheet tbl v")
CONTAINERS = _words("chart index log ranking report statistic stat summary table")  # no name for a row
KEYS = _words("id key code number ref uuid guid")
SECRETS = _words("password passwd pwd secret token salt hash ssn iban pin cvv")
METADATA_WORDS = _words("update updated modified rowguid html old epoch unix checksum")
RELATIONS = _words("cite has like own teach use write")  # tables named for a verb hold no things
MIGRATION_TABLES = _words("alembic changelog databasechangelog django flyway migration migrations")
NOT_QUANTITIES = KEYS | _words(
    "zip postal postcode phone fax extension order line month day week quarter latitude longitude lat lon "
    "lng status type flag version isbn ean capital ordering position range room floor seat gate port hour"
)
ADDITIVE = _words(
    "amount budget cost gross population profit quantity revenue sales spend total units hours tonnes"
)
MONEY = _words("""
    amount balance bonus budget charge cost discount earnings expense fare fee gross income net paid pay
    payment premium price profit rate rent revenue salary sales spend subtotal tax total value wage
""")
UNIT_COLUMNS = _words("indicator measure metric unit units uom")
# People who attend to an event, where others are the ones that it is for.
STAFF = _words("agent cashier clerk dentist doctor driver employee nurse physician staff technician vet")
PEOPLE = STAFF | _words(
    "actor artist assignee author captain coach composer creator designer director editor founder guest "
    "head hero instructor keeper manager member owner patient person player reporter representative student "
    "supervisor teacher user villain writer"
)
LINES = _words("detail entry item line")  # what the parts of an order or an invoice are called
AUTHORED_TEXTS = _words("article comment message note post review")
SEXES = {"f": "female", "female": "female", "m": "male", "male": "male"}
# What happened on a date, by the word before "date" or "year".
EVENTS = _pairs("""
    admission=admitted birth=born close=closed closing=closed completion=completed creation=created
    delivery=delivered discharge=discharged enrollment=enrolled enrolment=enrolled hire=hired issue=issued
    launch=launched opening=opened publication=published purchase=purchased registration=registered
    release=released return=returned ship=shipped shipping=shipped
""")
UNCOUNTED = _words("priority shipping soil weather")
PLACES = _words("city town village state province county country continent")
ADDRESSES = PLACES | _words("address location office site")
PREPOSITIONS = _by_word({
    "in": "category class department district division film genre league line movie region sport "
    "language season segment territory zone",
    "on": "album island plan platform route team",
    "from": "brand brewery company factory farm manufacturer maker nursery publisher shipyard studio "
    "supplier vendor",
    "by": "artist author composer designer director writer",
    "for": "account client customer patient product project",
    "at": "branch clinic hospital hotel office school shop site station store university venue warehouse",
})  # fmt: skip
# By a quantity's last word: what its two ends are called.
EXTREMES = _by_word({
    ("greatest", "smallest"): "depth height weight width",
    ("largest", "smallest"): "area budget capacity population quantity size",
    ("longest", "shortest"): "distance duration length runtime time",
})  # fmt: skip
SUPERLATIVES = {
    "height": ("tallest", "shortest"),
    "weight": ("heaviest", "lightest"),
    "length": ("longest", "shortest"),
    "depth": ("deepest", "shallowest"),
    "price": ("most expensive", "cheapest"),
    "age": ("oldest", "youngest"),
    "birth date": ("youngest", "oldest"),
    "birth year": ("youngest", "oldest"),
}
# Where the usual rules give a form that nobody says.
SINGULARS = {"taxis": "taxi", "criteria": "criterion", "media": "media", "staff": "staff member"}
PLURALS = {
    "aircraft": "aircraft",
    "taxi": "taxis",
    "criterion": "criteria",
    "superhero": "superheroes",
    "hero": "heroes",
}

# Names such as `hiredate` are split only if they are made wholly of these, or of the schema's own words.
COMMON = frozenset([*ABBREVIATIONS, *ADDITIVE, *ADDRESSES, *PEOPLE, *PREPOSITIONS]) | _words("""
    age area birth code color colour count created date description detail details discount due
    education email end fee first full group height high hire homepage id income item job keyword
    language last length level list low method month name network number order password pay payment
    phone position postcode price product range rank rate rating release required salary sale score sex
    ship size start status stock street tax terms time timestamp title type unit user username value
    width year zip
""")
