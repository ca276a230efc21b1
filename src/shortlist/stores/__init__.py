"""Finds, opens and checks the stores that hold a server's state: an LMDB folder, or Valkey."""

from typing import TYPE_CHECKING

from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.stores.valkey_nodes import ValkeyNodes


def open_valkey(url: str) -> "ValkeyNodes":
    try:
        from shortlist.stores.valkey_nodes import ValkeyNodes
    except ModuleNotFoundError:
        raise InputError("a state URL needs `pip install 'shortlist[valkey]'`") from None
    return ValkeyNodes(url)
