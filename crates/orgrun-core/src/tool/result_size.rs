//! Keeps tool results below [`limits::REPLY_BYTES`], measured as serialized JSON.

use serde::Serialize;

use crate::limits;

/// Bytes available for a result's content. The remainder is reserved for the reply envelope, the
/// keys, the `next` cursor and `unread_mail`.
pub(crate) const CONTENT_BYTES: usize = limits::REPLY_BYTES - (2 << 10);

/// Returns the length of `value` as compact JSON, plus one byte for the separator after it.
pub(crate) fn measure_json(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len()) + 1
}

/// The bytes that one page of a result can still hold.
pub(crate) struct PageBudget {
    remaining_bytes: usize,
    is_empty: bool,
}

impl PageBudget {
    /// Creates the budget of a page in which `header_bytes` are already used.
    pub fn new(header_bytes: usize) -> Self {
        Self { remaining_bytes: CONTENT_BYTES.saturating_sub(header_bytes), is_empty: true }
    }

    /// Whether nothing has been reserved, so that the next page would have no more capacity.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Reserves capacity for all of `value`, or returns false and reserves nothing.
    pub fn reserve_value(&mut self, value: &impl Serialize) -> bool {
        self.reserve_bytes(measure_json(value))
    }

    /// Reserves capacity for the longest prefix of `text` that fits after JSON escaping, and
    /// returns that prefix.
    pub fn reserve_prefix<'a>(&mut self, text: &'a str) -> &'a str {
        let overflow = text.char_indices().find(|(_, character)| {
            !self.reserve_bytes(match character {
                '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
                '\0'..' ' => "\\u0000".len(),
                other => other.len_utf8(),
            })
        });
        &text[..overflow.map_or(text.len(), |(index, _)| index)]
    }

    fn reserve_bytes(&mut self, byte_count: usize) -> bool {
        let fits = byte_count <= self.remaining_bytes;
        if fits {
            self.remaining_bytes -= byte_count;
            self.is_empty = false;
        }
        fits
    }
}

/// A list in a result, with its item type erased.
pub(crate) trait ResultList {
    /// Returns the size of the list as [`measure_json`] defines it.
    fn measure_bytes(&self) -> usize;

    /// Removes the last item and returns its size.
    fn pop_item(&mut self) -> Option<usize>;
}

impl<T: Serialize> ResultList for Vec<T> {
    fn measure_bytes(&self) -> usize {
        measure_json(self)
    }

    fn pop_item(&mut self) -> Option<usize> {
        self.pop().map(|item| measure_json(&item))
    }
}

/// Removes items from the end of the largest of `lists` until a result of `result_bytes` fits in
/// [`CONTENT_BYTES`]. Returns the number of items removed from each list, or `None` for zero.
pub(crate) fn truncate_lists<const N: usize>(
    result_bytes: usize,
    lists: [&mut dyn ResultList; N],
) -> [Option<usize>; N] {
    let mut omitted_counts = [None; N];
    let mut excess_bytes = result_bytes.saturating_sub(CONTENT_BYTES);
    if excess_bytes == 0 {
        return omitted_counts;
    }
    let mut list_bytes = lists.each_ref().map(|list| list.measure_bytes());
    while excess_bytes > 0
        && let Some(index) = (0..N).max_by_key(|index| list_bytes[*index])
        && let Some(item_bytes) = lists[index].pop_item()
    {
        list_bytes[index] -= item_bytes;
        excess_bytes = excess_bytes.saturating_sub(item_bytes);
        *omitted_counts[index].get_or_insert(0) += 1;
    }
    omitted_counts
}
