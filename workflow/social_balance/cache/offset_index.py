"""An index from lookup keys to file offsets that takes 16 bytes per answer."""

from bisect import bisect_left

import numpy as np

_MAX_BUFFERED_KEYS = 100_000  # keys in the dict, which is faster than the arrays but takes ten times the memory
_OFFSET_BITS = 40

RecordLocation = tuple[int, int]  # a file id, and a byte offset in that file


class OffsetIndex:
    """Maps keys to record locations. It keeps only a key's hash, so the caller must check the record's key.

    One thread may read while another adds.
    """

    def __init__(self) -> None:
        self._buffer: dict[int, tuple[RecordLocation, ...]] = {}
        self._arrays = (np.empty(0, np.int64).data,) * 2  # the hashes and their packed locations, sorted by hash

    def add_location(self, key: str, location: RecordLocation) -> None:
        key_hash = hash(key)
        self._buffer[key_hash] = (*self._buffer.get(key_hash, ()), location)
        if len(self._buffer) >= _MAX_BUFFERED_KEYS:
            self._merge_buffer()

    def get_locations(self, key: str) -> tuple[RecordLocation, ...]:
        """Return every location that was added under the hash of `key`."""
        key_hash = hash(key)
        locations = self._buffer.get(key_hash, ())  # read first, so that a concurrent merge hides no location
        hashes, packed = self._arrays
        if not hashes:
            return locations
        index = bisect_left(hashes, key_hash)
        while index < len(hashes) and hashes[index] == key_hash:
            if (location := divmod(packed[index], 1 << _OFFSET_BITS)) not in locations:
                locations += (location,)
            index += 1
        return locations

    def _merge_buffer(self) -> None:
        """Move the buffered locations into the sorted arrays, each packed into one integer."""
        pairs = [(key, file << _OFFSET_BITS | offset) for key, added in self._buffer.items() for file, offset in added]
        rows = np.array(pairs, np.int64)
        hashes, locations = rows[rows[:, 0].argsort()].T
        old_hashes, old_locations = self._arrays
        indices = np.searchsorted(old_hashes, hashes)
        self._arrays = np.insert(old_hashes, indices, hashes).data, np.insert(old_locations, indices, locations).data
        self._buffer = {}
