"""Functions on strings."""

import base64
import hashlib
import hmac
import re

from gotpl.funcs.sprig import text_func_map

from steppe.templates.values import FunctionError, Functions, to_bytes, to_text, unwrapped

_SPRIG = text_func_map()
_LINE_WITH_TEXT = re.compile(r"^(?=[^\n])", re.MULTILINE)
_WORD = re.compile(r"([^\W\d_])(\w*(?:['.:][^\W\d_]\w*)*)")
_URL_ALPHABET = b"-_"


def _encode(text: str, alphabet: bytes | None = None) -> str:
    return base64.b64encode(to_bytes(text), alphabet).decode()


def _decode(text: str, alphabet: bytes | None = None) -> str:
    try:
        return to_text(base64.b64decode(re.sub("[\r\n]", "", text), alphabet, validate=True))
    except ValueError:
        raise FunctionError("the text is not valid base64") from None


def _url_encode(text: str) -> str:
    return _encode(text, _URL_ALPHABET)


def _url_decode(text: str) -> str:
    return _decode(text, _URL_ALPHABET)


def _md5(text: str) -> str:
    return hashlib.md5(to_bytes(text), usedforsecurity=False).hexdigest()


def _sha256(text: str) -> str:
    return hashlib.sha256(to_bytes(text)).hexdigest()


def _hmac_sha256(message: str, key: str) -> str:
    return hmac.new(to_bytes(key), to_bytes(message), "sha256").hexdigest()


def _indent(width: int, text: str) -> str:
    if width < 0:
        raise FunctionError("the number of spaces cannot be negative")
    return _LINE_WITH_TEXT.sub(" " * width, text)


def _title(text: str) -> str:
    return _WORD.sub(lambda word: word[1].title() + word[2], text)


def _join(separator: str, items: list[object] | None) -> str:
    texts = [unwrapped(each) for each in items or ()]
    if not all(isinstance(each, str) for each in texts):
        raise FunctionError("it takes a list of strings")
    return separator.join(map(str, texts))


def _split(separator: str, text: str) -> list[str]:
    text = text.strip()
    return text.split(separator) if separator and text else list(text)


def _split_to_map(separator: str, equals: str, text: str) -> dict[str, str]:
    pairs = (each.partition(equals) for each in _split(separator, text))
    return {key: value for key, _, value in pairs}


FUNCTIONS: Functions = {
    "base64Decode": _decode,
    "base64Encode": _encode,
    "base64URLDecode": _url_decode,
    "base64URLEncode": _url_encode,
    "hmacSHA256Hex": _hmac_sha256,
    "indent": _indent,
    "join": _join,
    "md5sum": _md5,
    "replaceAll": _SPRIG["replace"],
    "sha256Hex": _sha256,
    "split": _split,
    "splitToMap": _split_to_map,
    "toLower": _SPRIG["lower"],
    "toTitle": _title,
    "toUpper": _SPRIG["upper"],
    "trim": _SPRIG["trimAll"],
    "trimPrefix": _SPRIG["trimPrefix"],
    "trimSpace": _SPRIG["trim"],
    "trimSuffix": _SPRIG["trimSuffix"],
}
