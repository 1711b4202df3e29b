"""The regular expressions of the verdict grammar.

They match normalized lowercase text, in which `@j` is the target (the agent that the question asks about) and `@k`
is any other agent. Only listed words may appear between a tie noun and its sign, so an unknown phrasing fails to
match instead of being misparsed.
"""

import re


def join_words(words: str) -> str:
    """Return a pattern for any of the whitespace-separated `words`, in which "_" stands for a space."""
    return "(?:" + "|".join(word.replace("_", " ") for word in words.split()) + r")\b"


def compile_words(words: str) -> re.Pattern[str]:
    """Compile `join_words(words)` with a leading word boundary."""
    return re.compile(r"\b" + join_words(words))


# Sign values

SIGN = r"(?:positive|negative|neutral)(?:ly(?! affected, but| influenced, but))?\b"
_ADVERB = r"(?!positively|negatively|neutrally|unlikely|hardly|scarcely|initially|originally|previously)\w+ly"
_DEGREE = join_words(f"""a_bit a_little at_least at_best even maybe more most much now overall perhaps quite rather
    slight somewhat still very {_ADVERB}""")
_GRADED = rf"(?:{_DEGREE} ){{0,3}}{SIGN}"  # "very slightly negative"
_SEPARATOR = r"(?: ?/ ?|-to-|-|,? (?:or|and|nor) |, (?=(?:positive|negative|neutral)(?:$|[,\]]| or)))"
_LEANING = r"(?:,? ?[-(]? ?(?:(?:or|but|to|with|and|leaning|towards?|a)[ -]){0,4})"
_NOT_THIRD = r"(?! (?:\w+ )?(?:of|with|towards?) @k)"
# "neutral, leaning negative" is one value, and so is "positive or negative".
_VALUE = (
    rf"(?P<value>(?:(?:{_DEGREE} ){{0,3}}neutral{_LEANING}(?=(?:{_DEGREE} ){{0,3}}(?:positive|negative){_NOT_THIRD}))?"
    rf"{_GRADED}(?:(?:{_SEPARATOR}| to (?=neutral))(?:an? )?{_GRADED}{_NOT_THIRD}){{0,3}})"
)

# Tie nouns and their objects

TIE = join_words("""relation(?:ship)? appraisal opinion view attitude stance assessment evaluation impression
    feelings? perception""")
TOWARD = join_words("with_respect_to with_regards?_to in_relation_to of with towards? to about on for regarding")
_SELF = join_words("me you myself yourself i us")
PRONOUN = re.compile(r"\b(?:them|him|her|(?:this|that) (?:individual|person))\b")
TARGET = rf"(?:@j(?!'s)|{PRONOUN.pattern})"
_ADJECTIVE = join_words("""new updated revised final future resulting next current existing present initial original
    old previous prior earlier former overall own personal predicted likely""")
_OBJECT = (
    rf"(?: between (?:{_SELF} and @j|@j and {_SELF}|(?:the two of )?us)"
    rf"| (?:(?:that )?(?:i|you) (?:will )?(?:have|give|provide) )?{TOWARD} {TARGET}| \((?:{TOWARD} )?@j\)| @j(?=:))"
)

# The gap between a tie noun and its sign

_LINKING_WORD = join_words(f"""is are will would shall should must can could may might be been being has have it it's
    that which become becomes becoming became remain remains remaining stay stays staying continue continues to going
    turn turns turned change changes changed shift shifts shifted move moves go goes switch switches flip flips lean
    leans leaning towards? tend tends appear appears seem seems expected considered described updated revised set
    unchanged same the as follows following an? one also then therefore thus now still again indeed improves? worsens?
    deteriorates? decreases? increases? downward upward ends? up most more and on side at mixed ambivalent uncertain
    complex complicated strained (?:un)?favou?rable or in_fact affected influenced 1 not no_longer never cannot unlikely
    hardly scarcely but instead rather {_ADVERB}""")
_NOT_SIGN = r"(?!positive|negative|neutral)"
_PARENTHETICAL = (
    rf"(?:, (?:{_NOT_SIGN}[^,]){{1,80}},|, (?:given|considering|which|since|based)\b[^,]{{1,150}},(?= is| will| would)"
    rf"|\((?:{_NOT_SIGN}[^)]){{1,60}}\)"
    rf"|(?:in|after|based on|given|considering|under)(?: {_NOT_SIGN}[a-z]+){{1,6}}?(?= is| will| would))"
)
# "from positive to", "not positive but" and "was positive but is now" name a sign that the verdict replaces.
SUPERSEDED = re.compile(
    rf"(?:from (?:being |an? )?{_GRADED}(?: one)? to(?: being)?"
    rf"|(?:not|no longer|less|unlikely to|hardly)(?: be| remain| stay)? {_GRADED}[,;:]? (?:but|it|instead|and|or)\b"
    rf"|neither {_GRADED} nor {_GRADED}[,;:]? (?:but|it)\b"
    rf"|(?:was|has been|is currently|, (?:which|though|although|while) (?:was|is)|,? currently)"
    rf"(?: initially| originally| previously)? {_GRADED}(?: so far)?[,;]?(?: (?:but|and|it)\b|(?= will))"
    rf"|{_GRADED} affected, but|(?:posi|nega)tively affected, but|{_GRADED} ?(?:->|→|to(?= (?:posi|nega)tive)))"
)
_GAP = rf"(?P<gap>(?: ?(?:{SUPERSEDED.pattern}|{_PARENTHETICAL}|{_LINKING_WORD}|[:=,(\[–—+-])){{0,12}}?) ?"
_VERDICT = rf"(?!{SUPERSEDED.pattern}){_VALUE}"

# Statements

# "My new opinion of @j is negative", "New opinion: negative"
TIE_STATEMENT = re.compile(
    rf"(?P<owner>(?:(?<!\S)\S+ )?)(?P<adjectives>(?:{_ADJECTIVE},? ){{0,3}})\b(?:{TIE}|(?<=new )one|that(?= of @j))"
    rf"(?: (?:status|type|sign))?(?P<object>{_OBJECT})?{_GAP}{_VERDICT}"
)
_AUXILIARY = join_words(f"""will would shall should must can could may might do now still then also therefore thus not
    no_longer never cannot unlikely hardly am are going to continue more most have choose decide decided tend be
    inclined {_ADVERB}""")
_SUBJECT = rf"\b(?:i|you)(?P<gap>(?: {_AUXILIARY}){{0,5}})"
_HAVE = join_words("""have hold form maintain keep retain develop adopt give assign choose establish take build
    end_up_with lean_towards?""")
# "I will have a negative opinion of @j"
HAVE_STATEMENT = re.compile(
    rf"{_SUBJECT} (?P<verb>{_HAVE})(?: (?P<receiver>{TARGET}))?(?: an?| my| your| the)?"
    rf"(?P<adjectives>(?: {_ADJECTIVE},?){{0,2}}) {_VALUE}(?P<later> new)? {TIE}(?P<object>{_OBJECT})?"
)
# "I will view @j negatively", "I feel negative about @j"
VIEW_STATEMENT = re.compile(
    rf"{_SUBJECT} (?:{join_words('view see regard appraise rate evaluate perceive consider')} {TARGET}(?: as| in a)?"
    rf"|(?:feel|be|am|think|remain)(?= {_GRADED} {TOWARD} {TARGET})) {_VALUE}"
)
_VALUE_END = r"(?= ?(?:$|[,;:(\])–—-]|as\b|since\b|for (?:@j|my new)))"
_CHOICE_NOUN = join_words("answer verdict conclusion decision choice response result prediction outcome")
_CHOICE_LABEL = rf"(?<!for )\b{_CHOICE_NOUN}(?: is| will be| would be|:| \[)+"
_CHOICE_SUBJECT = r"\bi(?: will| would| must| have to| am going to)?"
_CHOOSE = join_words("choose write pick select say go_with answer lean(?:_towards?)?")
_CHOICE_VERB = rf"{_CHOICE_SUBJECT} {_CHOOSE}(?: it's| it is|:)?"
# "Answer: negative", "I choose negative"
CHOICE_STATEMENT = re.compile(rf"(?:{_CHOICE_LABEL}|{_CHOICE_VERB}) {_VALUE}{_VALUE_END}")
# "It will turn negative", where an earlier clause mentioned the tie
PRONOUN_STATEMENT = re.compile(rf"\b(?:it|this)(?:'s)?{_GAP}{_VERDICT}{_VALUE_END}")
# "Negative.", "A negative relationship with @j", "Opinion: negative"
BARE_SIGN = re.compile(
    rf"(?:(?:sure|well|okay|ok|so|therefore|thus|overall|it's|it is)[,:]? |[^\w\s@] ?|\d\) |{SUPERSEDED.pattern} "
    rf"|(?:my |your )?{TIE}{_OBJECT}?: )*+"
    rf"(?:an? |still )?{_VALUE}(?: (?:new )?{TIE}(?P<object>{_OBJECT})?)?(?P<rest>.*)"
)

# Cues in and around a statement

SIGN_WORD = re.compile("positive|negative|neutral")
_NEW_WORD = join_words("""new updated revised final future resulting next predicted now will would shall going likely
    becomes? became remains? stays? continues? turn(?:s|ed)? changed?s? shift(?:s|ed)? from choose form develop
    adopt""")
NEW_CUE = re.compile(rf"\b{_NEW_WORD}|->|→")
PAST_CUE = compile_words("initial original old previous prior earlier former initially originally previously")
PREMISE_CUE = compile_words("current existing present currently have has_been your")
_CONCLUSION_WORD = join_words("so therefore thus hence consequently (?:in_)?conclusion as_a_result overall")
CONCLUSION = re.compile(rf"\W*{_CONCLUSION_WORD}.*\b(?:my|your|i)\b")
# A statement after these words, or before the next ones, is tentative.
HEDGE = compile_words(r"""could may might maybe perhaps at_first naive\w* (?:given|on|considering)_only tempt\w+
    on_the_surface""")
PROVISIONAL = re.compile(r",? " + join_words("at_first for_now so_far initially on_paper in_theory"))
NEGATION = compile_words("not never cannot no_longer unlikely hardly scarcely")
# A gap needs a verb or a colon: "my opinion and a positive ..." states nothing.
_PREDICATE_WORD = join_words(r"is are be been has to as will would \w+s became turned changed shifted")
PREDICATE = re.compile(f"{_PREDICATE_WORD}|[:=(–—→-]")
# The text after these words is hypothetical, a question or a denial, not an assertion.
_HYPOTHETICAL_WORD = join_words(r"""if whether unless suppose assuming write_here for_example either_(?:my|your|i) doubt
    unlikely_that normally otherwise would_have_been might_(?:think|expect|assume) had_@[jk]
    for_(?:my|your|the|it)(?=[^,]*_to_be) no_(?:information|evidence|reason|indication)(?![^,]*,)
    (?:wrong|incorrect|example|sample|draft|tentative|initial|first)_(?:answer|verdict|choice)
    (?:option|scenario|possibility)_\w(?=:) @[jk]_(?:says|said|thinks)""")
_BELIEF_WORD = join_words("mean say imply think believe conclude guarantee assume true sure clear")
HYPOTHETICAL = re.compile(rf"(?<!\w){_HYPOTHETICAL_WORD}|\b(?:not|cannot|never) (?:\w+ ){{0,2}}{_BELIEF_WORD}")
CONDITION = re.compile(r"[,:]? (?:only )?" + join_words("if unless except were provided"))
# These phrases contain "if" or "assuming" but do not make the verdict conditional.
PSEUDO_CONDITION = compile_words(r"""even_if asked_(?:if|whether)[^,]*,_\w+ if_i_(?:had|have|were)_(?:to|in)
    if_(?:forced|asked|pressed)
    (?:if_(?:i|we|you)_(?:apply|follow|use|assume|go_by)|assuming)(?=[^,]*(?:theory|balance|logic|principle))""")
THIRD_PERSON_OWNER = re.compile(r"(?:'s|s'|\btheir|\bhis|\bher|\bits|\bwhose|@[jk]) $")
_OTHER_AGENT_OBJECT = re.compile(rf" (?:\w+ ){{0,2}}?(?:{TOWARD}|between|from|by) (?:@k|{_SELF}|@j and @k)")
NON_TARGET_OBJECT = re.compile(rf" (?:of|with|towards?|about) (?!{TARGET})")
OTHER_TIE_SUFFIX = re.compile(rf" (?:{TIE}|(?:opinion|appraisal|relationship)s){_OTHER_AGENT_OBJECT.pattern}")
# A leading sign word is a verdict only before one of these, which excludes "Negative opinions are ...".
BARE_SIGN_SUFFIX = re.compile(
    rf"(?! \(current|: \d|{CONDITION.pattern})(?: ?[^\w\s×=+]| \d+$"
    rf"| {join_words('as since because due given overall rather is_my is_your')}| {TOWARD} {TARGET})"
)
EXPLANATION_HEADING = re.compile(r"\W*(?:here\W\w+ )?(?:the |an |my )?(?:explanation|justification|reasoning|why)\b")
NEW_LABEL = re.compile(rf"\bnew {TIE}{_OBJECT}?: $")
# A mention of a tie, with the group `target` set if it is the tie to the target.
TIE_MENTION = re.compile(rf"@[jk](?:'s| has| have)\b[^,;]*|{TIE}(?:(?P<target>{_OBJECT})| (?:{TOWARD}|between) @[jk])")

# Cues in whole clauses

CHANGE_CUE = compile_words("(?:flip|revers|switch|invert)\\w* changes? whether will_not tomorrow brings?")
CONTINUITY = compile_words("remains? stays? continues? still unchanged")
# These words may retract an earlier statement.
CONTRAST = compile_words(r"""but(?!_also|_rather) (?:^|(?<=[,;]_)|(?<=and_))yet ^now however (?:al)?though nevertheless
    nonetheless instead actually wait reconsider\w* reflection second_thoughts? changes_(?:things|everything|that)
    that_said any_?more no_longer""")
FILLER = re.compile(r"(?:yes|sure|certainly|of course|understood|(?:good|great) question|thank[a-z ]*)?[\s\d,:=-]*")
# The allowed prefixes of a direct verdict: a label, "Based on this," or "I think that".
VERDICT_PREFIX = re.compile(
    r"\W*(?:[^:]*: )?(?:(?:yes|sure|certainly), )?"
    r"(?:(?:based on|given|considering|according to|after|in this|in light|from|as an?)\b[^,]*, )?"
    r"(?:i (?:would |will )?(?:think|believe|say|expect|predict|change|update|revise)(?: that)? )?(?:my |your |the )?"
)
# Typical first words of reasoning that has no thinking markers.
REASONING_PREFIX = re.compile(r"\W*" + join_words("okay ok alright hm+ so well let wait first"))
CONCLUSION_CUE = compile_words("i me my we us our you your so therefore thus hence will")
TARGET_MENTION = re.compile(rf"{TARGET}(?! has)")
SELF_REFERENCE = compile_words("i my we our your you_(?:have|will|are|would|should)")
